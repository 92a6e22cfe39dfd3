"""A VITS model as an ONNX graph with Piper's inputs, output and tensor names."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.models.vits.convert.assembly import speaking_copy
from tenuto.models.vits.convert.checking import Speaker
from tenuto.models.vits.convert.names import piper_names
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import Sampling
from tenuto.nn.layers import fold_weight_norm
from tenuto.text.front_end import FrontEnd

_OPSET = 15


class _PiperInterface(nn.Module):
    def __init__(self, model: Vits) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: Tensor, counts: Tensor, scales: Tensor, speaker_ids: Tensor | None = None
    ) -> Tensor:
        speaker_ids = torch.zeros_like(counts) if speaker_ids is None else speaker_ids
        waveform: Tensor = self.model(tokens, counts, scales, speaker_ids).waveform
        return waveform[:, None, None]


def to_onnx(model: Vits) -> onnx.ModelProto:
    plain = speaking_copy(model)
    fold_weight_norm(plain)
    examples = {
        "input": torch.zeros(1, 12, dtype=torch.int64),
        "input_lengths": torch.tensor([12]),
        "scales": torch.tensor([0.0, 1.0, 0.0]),
    }
    axes = {"input": {0: "batch_size", 1: "phonemes"}, "input_lengths": {0: "batch_size"}}
    if len(model.spec.speakers) > 1:
        examples["sid"], axes["sid"] = torch.tensor([0]), {0: "batch_size"}
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is the one that writes the opset of Piper's older runtimes. It
        # warns of its own age and of what it did not fold; the export is checked by running it.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _PiperInterface(plain).eval(),
            tuple(examples.values()),
            stream,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=["output"],
            dynamic_axes=axes | {"output": {0: "batch_size", 3: "time"}},
            opset_version=_OPSET,
            # Folding would leave weights without names, and the file could not be read back.
            do_constant_folding=False,
            dynamo=False,
        )
    network = onnx.load_from_string(stream.getvalue())
    _give_piper_names(network.graph, model.spec.architecture.residual_pairs)
    return network


def _give_piper_names(graph: onnx.GraphProto, paired: bool) -> None:
    names = piper_names(paired)

    def renamed(name: str) -> str:
        return names.to_theirs(name.removeprefix("model."))

    for item in graph.initializer:
        item.name = renamed(item.name)
    for node in graph.node:
        for edges in (node.input, node.output):
            edges[:] = [renamed(edge) if edge.startswith("model.") else edge for edge in edges]


def speaker_of_graph(graph: Path | bytes, front_end: FrontEnd) -> Speaker:
    options = onnxruntime.SessionOptions()
    # A plan of memory is kept for each length of text, and fits no other sentence of that length.
    options.enable_mem_pattern = False
    # Threads that spin after their work would take a core from whatever sends the sound on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def speak(symbols: Sequence[str], speaker: int, sampling: Sampling) -> Samples:
        tokens = front_end.encode(symbols)
        scales = [sampling.noise, sampling.length_scale, sampling.duration_noise]
        inputs = {
            "input": np.array([tokens], np.int64),
            "input_lengths": np.array([len(tokens)], np.int64),
            "scales": np.array(scales, np.float32),
            "sid": np.array([speaker], np.int64),
        }
        feed = {item.name: inputs[item.name] for item in session.get_inputs()}
        waveform: Samples = session.run(None, feed)[0][0, 0, 0]
        return waveform

    return speak
