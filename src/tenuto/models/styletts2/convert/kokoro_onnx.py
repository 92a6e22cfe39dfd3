"""Recovering Kokoro's state dicts from its ONNX graph, as published or as Tenuto exports it."""

import json
import re
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from torch import Tensor

from tenuto.errors import InputError
from tenuto.models.styletts2.convert.assembly import flattened

OWN_PRODUCER = "tenuto-kokoro"
# kokoro-onnx looks for its vocabulary under this key.
CONFIG_KEY = "kokoro_config"
SHERPA_ENDING = "-sherpa"

_WRAPPERS = re.compile(r"^(encoder\.|decoder\.(?=decoder\.))")
# The graph's own inverse STFT keeps constants under this name.
_NOT_WEIGHTS = "decoder.generator.stft."
_PREDICTOR_LAYERS = ("F0.", "N.", "shared")
# ONNX orders an LSTM's gates as input, output, forget, cell. Torch puts the output gate last.
_GATES = [0, 2, 3, 1]
_SEARCHED_BYTES = 2**20


def is_kokoro_graph(path: Path) -> bool:
    """A graph lists its nodes before its weights, and PL-BERT's come early."""
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
    return b"albert_layer" in start or OWN_PRODUCER.encode() in start[:64]


def read_graph(path: Path) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The weights under our names, with weight norm folded in, and the config of our own export."""
    try:
        network = onnx.load(path, load_external_data=False)
    except (DecodeError, OSError) as error:
        raise InputError(f"{path}: not a readable ONNX file. Download it again.") from error
    if network.producer_name != OWN_PRODUCER:
        return flattened(_modules_of(network.graph, path), path), None
    metadata = {entry.key: entry.value for entry in network.metadata_props}
    if "n_speakers" in metadata:
        raise InputError(f"{path}: an export for sherpa-onnx. Give its run, or another export.")
    try:
        config = json.loads(metadata[CONFIG_KEY])
        return _own_tensors(network.graph), {"vocab": config["vocab"], **config}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: was changed since its export. Export it again.") from error


def _own_tensors(graph: onnx.GraphProto) -> dict[str, Tensor]:
    weights = (item for item in graph.initializer if not item.name.startswith("constant_"))
    tensors = {item.name: torch.tensor(numpy_helper.to_array(item)) for item in weights}
    for node in graph.node:
        if node.op_type == "LSTM":
            tensors |= _lstm(node.input[1].rpartition(".")[0], *map(tensors.pop, node.input[1:4]))
    return tensors


def _modules_of(graph: onnx.GraphProto, path: Path) -> dict[str, dict[str, Tensor]]:
    """The five modules of the published graph, under the reference's names."""
    stored = {item.name: item for item in graph.initializer}
    if any("Quant" in node.op_type or "NBits" in node.op_type for node in graph.node):
        raise InputError(f"{path}: its weights are quantised. Give the full model.onnx.")

    def tensor(name: str) -> Tensor:
        if stored[name].external_data:
            raise InputError(f"{path}: keeps its weights in other files. Give model.onnx.")
        return torch.tensor(numpy_helper.to_array(stored[name])).float()

    tensors = {_WRAPPERS.sub("", name): tensor(name) for name in stored if _WRAPPERS.match(name)}
    seen = set()
    for node in graph.node:
        weight = node.input[1] if len(node.input) > 1 else ""
        # PL-BERT's one layer appears twelve times.
        if weight not in stored or weight in seen or _WRAPPERS.match(weight):
            continue
        seen.add(weight)
        layer = _layer_of(node.name)
        if node.op_type in ("Conv", "ConvTranspose"):
            tensors[f"{layer}.weight"] = tensor(weight)
        elif node.op_type == "MatMul":
            tensors[f"{layer}.weight"] = tensor(weight).T
        elif node.op_type == "LSTM" and all(name in stored for name in node.input[1:4]):
            tensors |= _lstm(layer, *map(tensor, node.input[1:4]))
    modules: dict[str, dict[str, Tensor]] = {}
    for name, value in tensors.items():
        if not name.startswith(_NOT_WEIGHTS):
            module, _, key = name.partition(".")
            modules.setdefault(module, {})[key] = value
    return modules


def _layer_of(node: str) -> str:
    """/encoder/text_encoder/cnn.0/cnn.0.0/Conv belongs to text_encoder.cnn.0.0."""
    scopes = node.strip("/").split("/")[1:-1]
    following = [*scopes[1:], ""]
    kept = [a for a, b in zip(scopes, following, strict=False) if not b.startswith(f"{a}.")]
    layer = ".".join(kept)
    return f"predictor.{layer}" if layer.startswith(_PREDICTOR_LAYERS) else layer


def _lstm(layer: str, inputs: Tensor, recurrent: Tensor, biases: Tensor) -> dict[str, Tensor]:
    by_name = {"weight_ih": inputs, "weight_hh": recurrent}
    by_name |= dict(zip(("bias_ih", "bias_hh"), biases.chunk(2, dim=1), strict=True))
    return {
        f"{layer}.{name}_l0{suffix}": one.unflatten(0, (4, -1))[_GATES].flatten(0, 1)
        for name, both in by_name.items()
        for suffix, one in zip(("", "_reverse"), both, strict=False)
    }
