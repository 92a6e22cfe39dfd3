"""The discriminators of waveforms, of spectrograms, and of a speech model's hidden states."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.spectrogram import Stft
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.features import RESOLUTIONS
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.nn.cpu.convolutions import as_plane
from tenuto.nn.discriminators import Discriminator, Discriminators, PeriodDiscriminator
from tenuto.nn.layers import normed_conv


class _MagnitudeDiscriminator(Discriminator):
    def __init__(self, resolution: tuple[int, int, int], channels: int) -> None:
        layers = [
            nn.Conv2d(inputs, channels, (3, 9), (1, stride), (1, 4))
            for inputs, stride in ((1, 1), *[(channels, 2)] * 3)
        ]
        last, score = (nn.Conv2d(channels, outputs, 3, padding=1) for outputs in (channels, 1))
        super().__init__([*layers, last], score)
        self.stft = Stft(*resolution)

    def view(self, waveform: Tensor) -> Tensor:
        spectrum: Tensor = self.stft(waveform)
        return as_plane(spectrum.abs().mT)


def period_discriminator(sizes: Architecture) -> Discriminators:
    return Discriminators(
        PeriodDiscriminator(period, sizes.period_channels) for period in sizes.periods
    )


def spectrogram_discriminator(sizes: Architecture) -> Discriminators:
    return Discriminators(
        _MagnitudeDiscriminator(each, sizes.spectrogram_channels) for each in RESOLUTIONS
    )


class SlmDiscriminator(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        widths = [sizes.slm_channels * multiple for multiple in (1, 2, 4, 4)]
        self.input = normed_conv(sizes.slm_features, widths[0], 1)
        self.layers = nn.ModuleList(normed_conv(a, b, 5) for a, b in pairwise(widths))
        self.score = normed_conv(widths[-1], 1, 3)

    def forward(self, states: Tensor) -> Tensor:
        """[batch, hidden states, length, channels] to fp32 scores, [batch, length]."""
        with weights_ready(states, self):
            hidden = self.input(states.transpose(2, 3).flatten(1, 2))
            for layer in self.layers:
                hidden = F.leaky_relu(layer(hidden), 0.1)
            scores: Tensor = self.score(hidden)[:, 0].float()
        return scores
