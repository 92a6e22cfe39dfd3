"""Holding an ONNX graph against the torch model.

The two draw different noise, and the vocoder hears the phase of every sample of it. So each step
of the model is compared with the graph's, and then goes on from the graph's result.
"""

import copy
import math
from contextlib import ExitStack

import onnx
import onnxruntime
import torch
from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.errors import ExportError
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.vocoders import IstftNet
from tenuto.models.voices import TOLERANCE, export_difference

# The number of symbols, and the speed.
_PROBES = ((1, 2.0), (20, 4.0))


def check_graph(model: StyleTts2, network: onnx.ModelProto, pack: Tensor) -> float:
    """The largest difference between the waveforms, in styles of `pack` [rows, channels]."""
    # No runtime makes the corrections of the reference's demos.
    model, spec = copy.copy(model), model.spec
    model.spec = spec.model_copy(update={"like_the_demos": False})
    session = _session_with_inner_values(network)
    names = [output.name for output in session.get_outputs()]
    pool = sorted(symbol for symbol in spec.symbols if symbol.isalpha()) or sorted(spec.symbols)
    largest = 0.0
    for length, speed in _PROBES:
        ids = spec.encode((pool * length)[: min(length, spec.most_symbols)])
        style = pack[None, len(ids) - 3].cpu()
        # A duration within rounding error of half a frame can round either way, but not twice.
        for pace in (speed, 0.93 * speed):
            feed = {"input_ids": torch.tensor([ids]), "style": style, "speed": torch.tensor([pace])}
            given = session.run(names, {name: each.numpy() for name, each in feed.items()})
            theirs = dict(zip(names, map(torch.from_numpy, given), strict=True))
            if (expected := _spoken(model, ids, style, pace, theirs)) is not None:
                break
        else:
            raise _differs("durations")
        allowed = TOLERANCE * max(1.0, float(expected.abs().max()))
        difference = export_difference(theirs["waveform"][0].numpy(), expected.numpy(), allowed)
        largest = max(largest, difference)
    return largest


def _session_with_inner_values(network: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options, outputs = onnxruntime.SessionOptions(), network.graph.output
    options.intra_op_num_threads = torch.get_num_threads()
    made = {node.name for node in network.graph.node}
    inner = [name for name in ("pitch", "tones", "source", "spectrum") if name in made]
    outputs.extend(onnx.ValueInfoProto(name=name) for name in inner)
    content = network.SerializeToString()
    del outputs[-len(inner) :]
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class _OtherLengthError(Exception):
    pass


def _spoken(
    model: StyleTts2, ids: list[int], style: Tensor, speed: float, theirs: dict[str, Tensor]
) -> Tensor | None:
    """[samples], from the graph's source. None if the durations differ."""
    theirs = {name: each.to(model.device) for name, each in theirs.items()}
    vocoder, style = model.decoder.vocoder, style.to(model.device)

    def their_source(_: object, arguments: tuple[Tensor, float], __: Tensor) -> Tensor:
        pitch, tones = theirs["pitch"][0], theirs["tones"]
        if pitch.shape != arguments[0].shape:
            raise _OtherLengthError
        _require_near("pitch", pitch, arguments[0], 1e-3)
        quiet, noisy = (vocoder.source.forward(pitch, noise).atanh() for noise in (0.0, 1.0))
        # The phases are large numbers, which float32 keeps to a few hundredths of a turn.
        _require_near("harmonics", tones - quiet.mean(), quiet - quiet.mean(), 0.1)
        _require_near("noise", (theirs["source"].atanh() - tones).std(), (noisy - quiet).std(), 0.3)
        return theirs["source"]

    def their_spectrum(_: object, __: object, ours: Tensor) -> Tensor:
        magnitude, phase = theirs["spectrum"].chunk(2, dim=1)
        _require_near("spectrum", torch.polar(magnitude, phase), ours, 1e-3)
        # Just inside the range, a phase of pi comes back as pi.
        return torch.polar(magnitude + 1e-20, phase.clamp(1e-6 - math.pi, math.pi - 1e-6))

    with ExitStack() as stack, randomness.isolated(model.device, 0):
        stack.enter_context(vocoder.source.register_forward_hook(their_source))
        if isinstance(vocoder, IstftNet):
            stack.enter_context(vocoder.stft.register_forward_hook(their_spectrum))
        try:
            spoken = model.speak(ids, lambda _: style, speed=speed)
        except _OtherLengthError:
            return None
    return spoken.waveform.cpu() if torch.equal(spoken.durations, theirs["duration"]) else None


def _require_near(what: str, exported: Tensor, expected: Tensor, share: float) -> None:
    if not (exported - expected).norm() <= share * expected.norm() + 1e-4:
        raise _differs(what)


def _differs(what: str) -> ExportError:
    return ExportError(
        f"The export differs from the model in its {what}, so it was discarded. "
        "Please report this as a bug."
    )
