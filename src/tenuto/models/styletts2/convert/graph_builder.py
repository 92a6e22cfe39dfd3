"""Writing an ONNX graph operator by operator, with the weights of a torch network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

_OPSET, _FILE_VERSION = 17, 8
# torch orders an LSTM's gates as input, forget, cell, output. ONNX puts the output gate second.
_GATES = [0, 3, 1, 2]


@dataclass(frozen=True)
class Value:
    """What an operator gives, or the graph is given."""

    graph: Graph
    name: str

    def op(self, kind: str, /, *others: Operand, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def named(self, name: str) -> Value:
        self.graph.nodes.append(helper.make_node("Identity", [self.name], [name], name))
        return Value(self.graph, name)

    def halves(self, axis: int) -> tuple[Value, Value]:
        first = self.op("Split", axis=axis)
        self.graph.nodes[-1].output.append(second := f"{first.name}_second")
        return first, Value(self.graph, second)

    def __add__(self, other: Operand) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("Div", other)


# Python's floats become float32 and its whole numbers int64. None leaves an input out.
Operand = Value | Tensor | float | list[int] | list[float] | None


class Graph:
    """Weights keep the names that they have in `network`, with weight norm folded in."""

    def __init__(self, network: nn.Module) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._stored: dict[str, onnx.TensorProto] = {}
        self._names = {layer: name for name, layer in network.named_modules()}

    def op(self, kind: str, /, *operands: Operand, **attributes: Any) -> Value:
        name, inputs = f"{kind}_{len(self.nodes)}", list(map(self._name_of, operands))
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return Value(self, name)

    def weight(self, layer: nn.Module, leaf: str = "weight") -> Value:
        return self._store(f"{self._names[layer]}.{leaf}", getattr(layer, leaf))

    def linear(self, layer: nn.Module, rows: Value) -> Value:
        """[rows, inputs] to [rows, outputs]."""
        return rows.op("Gemm", self.weight(layer), self.weight(layer, "bias"), transB=1)

    def layer_norm(self, layer: nn.Module, rows: Value) -> Value:
        weights = self.weight(layer), self.weight(layer, "bias")
        return rows.op("LayerNormalization", *weights, epsilon=layer.eps)

    def conv(self, layer: nn.Module, signal: Value) -> Value:
        """[1, inputs, length] to [1, outputs, length]."""
        assert isinstance(layer, nn.Conv1d | nn.ConvTranspose1d)
        weights = [
            self.weight(layer),
            *([] if layer.bias is None else [self.weight(layer, "bias")]),
        ]
        shape = {"strides": layer.stride, "dilations": layer.dilation, "pads": layer.padding * 2}
        if layer.transposed:
            shape["output_padding"] = layer.output_padding
        kind = "ConvTranspose" if layer.transposed else "Conv"
        return signal.op(kind, *weights, group=layer.groups, **shape)

    def lstm(self, layer: nn.Module, rows: Value) -> Value:
        """[length, inputs] to [length, outputs], in both directions."""

        def stacked(leaf: str) -> Tensor:
            both = (getattr(layer, f"{leaf}_l0{suffix}") for suffix in ("", "_reverse"))
            return torch.stack([one.unflatten(0, (4, -1))[_GATES].flatten(0, 1) for one in both])

        biases = torch.cat([stacked("bias_ih"), stacked("bias_hh")], dim=1)
        tensors = {"W": stacked("weight_ih"), "R": stacked("weight_hh"), "B": biases}
        weights = [self._store(f"{self._names[layer]}.{k}", each) for k, each in tensors.items()]
        sizes = {"direction": "bidirectional", "hidden_size": layer.hidden_size}
        return rows.op("Unsqueeze", [1]).op("LSTM", *weights, **sizes).op("Flatten", axis=1)

    def finished(
        self, producer: str, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        network = helper.make_model(
            helper.make_graph(self.nodes, producer, inputs, outputs),
            producer_name=producer,
            ir_version=_FILE_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        network.graph.initializer.extend(self._stored.values())
        return network

    def _name_of(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        if isinstance(operand, Tensor):
            return self._store(f"constant_{len(self._stored)}", operand).name
        return self._store(f"constant_{operand}", torch.tensor(operand)).name

    def _store(self, name: str, tensor: Tensor) -> Value:
        if name not in self._stored:
            self._stored[name] = numpy_helper.from_array(tensor.detach().cpu().numpy(), name)
        return Value(self, name)
