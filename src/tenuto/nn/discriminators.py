"""Discriminators of waveforms. Each returns its layers' outputs, with its scores last."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.audio.spectrogram import Stft, power_of
from tenuto.nn.cpu.convolutions import ColumnConv, Conv, as_plane
from tenuto.nn.layers import leaky_relu

LayerOutputs = list[list[Tensor]]

_SLOPE = 0.1


class Discriminator(nn.Module):
    def __init__(self, layers: Iterable[nn.Module], score: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(weight_norm, layers))
        self.score = weight_norm(score)

    def view(self, waveform: Tensor) -> Tensor:
        return waveform[:, None]

    def forward(self, waveform: Tensor) -> list[Tensor]:
        outputs = [self.view(waveform)]
        for layer in self.layers:
            outputs.append(leaky_relu(layer(outputs[-1]), _SLOPE))
        return [*outputs[1:], self.score(outputs[-1])]


class ScaleDiscriminator(Discriminator):
    """Reads the waveform as it is, with wide grouped convolutions."""

    def __init__(self, width: int) -> None:
        widths = [max(width // 64, 4), max(width // 16, 4), width // 4, width, width]
        strided = [Conv(a, b, 41, 4, 20, groups=a // 4) for a, b in pairwise(widths)]
        first, last = nn.Conv1d(1, widths[0], 15, padding=7), Conv(width, width, 5, padding=2)
        super().__init__([first, *strided, last], nn.Conv1d(width, 1, 3, padding=1))


class PeriodDiscriminator(Discriminator):
    """Reads the waveform folded into columns that hold every `period`-th sample."""

    def __init__(self, period: int, width: int) -> None:
        widths = [1, width // 32, width // 8, width // 2, width, width]
        layers = [
            ColumnConv(inputs, outputs, 5, stride)
            for (inputs, outputs), stride in zip(pairwise(widths), (3, 3, 3, 3, 1), strict=True)
        ]
        super().__init__(layers, ColumnConv(width, 1, 3))
        self.period = period

    def view(self, waveform: Tensor) -> Tensor:
        padded = F.pad(waveform, (0, -waveform.shape[1] % self.period), mode="reflect")
        return padded.view(len(waveform), 1, -1, self.period)


class SpectrogramDiscriminator(Discriminator):
    """Reads a compressed magnitude spectrogram, at a small part of the others' cost."""

    def __init__(self, fft_size: int, channels: int) -> None:
        widths = [1, channels, channels, channels]
        strided = [nn.Conv2d(a, b, (3, 7), (1, 2), (1, 3)) for a, b in pairwise(widths)]
        last = nn.Conv2d(channels, channels, 3, padding=1)
        super().__init__([*strided, last], nn.Conv2d(channels, 1, 3, padding=1))
        self.stft = Stft(fft_size, fft_size // 4, fft_size)

    def view(self, waveform: Tensor) -> Tensor:
        # Magnitude to the power 0.3 lets quiet harmonics count beside loud ones.
        return as_plane((power_of(self.stft(waveform)) + 1e-6).pow(0.15).mT)


class Discriminators(nn.Module):
    def __init__(self, members: Iterable[Discriminator]) -> None:
        super().__init__()
        # Checkpoints hold their tensors under this name.
        self.judges = nn.ModuleList(members)

    @classmethod
    def of_waveforms(cls, periods: Sequence[int], width: int) -> "Discriminators":
        return cls(
            [ScaleDiscriminator(width), *(PeriodDiscriminator(period, width) for period in periods)]
        )

    @classmethod
    def of_spectrograms(cls, fft_sizes: Sequence[int], channels: int) -> "Discriminators":
        return cls(SpectrogramDiscriminator(size, channels) for size in fft_sizes)

    def forward(self, waveform: Tensor) -> LayerOutputs:
        """[batch, samples] to each discriminator's outputs, all [batch, ...]."""
        return [member(waveform) for member in self.judges]
