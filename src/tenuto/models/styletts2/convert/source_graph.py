"""The vocoder's excitation and its Fourier transforms, in ONNX's real numbers."""

import math

import torch
from onnx import TensorProto
from torch import Tensor

from tenuto.audio.spectrogram import Stft
from tenuto.models.styletts2.architecture import MEL_HOP, SAMPLE_RATE
from tenuto.models.styletts2.convert.graph_builder import Value
from tenuto.models.styletts2.networks import source


def excitation(layer: source.HarmonicSource, pitch: Value) -> Value:
    """Hertz [1, 1, mel frames] to [1, 1, samples]."""
    graph, pitch, stretch = pitch.graph, pitch.op("Squeeze", [0]), [1.0, float(MEL_HOP)]
    steps = pitch * torch.arange(1.0, layer.mix.in_features + 1)[:, None] / float(SAMPLE_RATE)
    # torch sums in float64 too. In float32 the phase would wander off in a long sentence.
    turns = (steps - steps.op("Floor")).op("Cast", to=TensorProto.DOUBLE).op("CumSum", 1)
    phases = turns.op("Cast", to=TensorProto.FLOAT) * (2 * math.pi) * float(MEL_HOP)
    sines = phases.op("Resize", None, stretch, mode="linear").op("Sin")
    voiced = pitch.op("Greater", float(source._VOICED_ABOVE_HZ)).op("Cast", to=TensorProto.FLOAT)
    voiced = voiced.op("Resize", None, stretch, mode="nearest")
    mixed = graph.weight(layer.mix).op("MatMul", sines)
    tones = (mixed * source._AMPLITUDE * voiced + graph.weight(layer.mix, "bias")).named("tones")
    level = voiced * (source._VOICED_NOISE - source._UNVOICED_NOISE) + source._UNVOICED_NOISE
    # The mix of each harmonic's own noise is one noise, as strong as the mix's norm.
    noise = voiced.op("RandomNormalLike", scale=float(layer.mix.weight.norm())) * level
    return (tones + noise).op("Tanh").named("source").op("Unsqueeze", [0])


def magnitudes_and_phases(stft: Stft, signal: Value) -> Value:
    """[1, 1, samples] to [1, 2 x bins, 1 + samples / hop]."""
    graph, margin = signal.graph, stft.fft_size // 2
    padded = signal.op("Pad", [0, 0, margin, 0, 0, margin], mode="reflect")
    real, imaginary = padded.op("Conv", _waves(stft), strides=[stft.hop]).halves(1)
    magnitude = (real * real + imaginary * imaginary).op("Sqrt")
    # ONNX has no atan2.
    angle = (imaginary / graph.op("Where", real.op("Equal", 0.0), 1e-30, real)).op("Atan")
    half_turn = graph.op("Where", imaginary.op("Less", 0.0), -math.pi, math.pi)
    phase = angle + graph.op("Where", real.op("Less", 0.0), half_turn, 0.0)
    return magnitude.op("Concat", phase, axis=1).named("spectrum")


def inverse_stft(stft: Stft, magnitude: Value, phase: Value) -> Value:
    """Both [1, bins, frames], to [1, 1, hop x (frames - 1)]."""
    # All bins but the first and the last also stand for their mirror images.
    counts = torch.tensor([1.0, *[2.0] * (stft.fft_size // 2 - 1), 1.0]).repeat(2)
    shape = {"strides": [stft.hop], "pads": [stft.fft_size // 2] * 2}
    parts = (magnitude * phase.op("Cos")).op("Concat", magnitude * phase.op("Sin"), axis=1)
    summed = parts.op(
        "ConvTranspose", _waves(stft) * counts[:, None, None] / stft.fft_size, **shape
    )
    ones = phase.graph.op("Expand", [1.0], phase.op("Slice", [0], [1], [1]).op("Shape"))
    return summed / ones.op("ConvTranspose", stft.window.square()[None, None], **shape)


def _waves(stft: Stft) -> Tensor:
    """[2 x bins, 1, size]: the windowed waves of the real parts, then of the imaginary ones."""
    waves = torch.fft.rfft(torch.diag(stft.window.cpu().double()), dim=0)
    # Exactly zero, or rounding would choose between the phases pi and -pi.
    waves.imag[[0, -1]] = 0
    return torch.cat([waves.real, waves.imag]).float()[:, None]
