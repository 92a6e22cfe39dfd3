"""The discrete autoencoder of log-mels, whose codes the GPT predicts."""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.xtts.networks.features import ScaledLogMel
from tenuto.models.xtts.spec import MEL_BINS, SAMPLES_PER_CODE, Architecture
from tenuto.nn.layers import in_fp32, same_conv

RESIDUAL_BLOCKS = 3

_INPUT_GAIN = 4
# For each time that as many points have come as there are codes.
_DECAY = 0.97
_DEAD_BELOW, _USE_WHEN_REVIVED = 0.1, 0.15


def code_count(samples: int) -> int:
    return math.ceil(samples / SAMPLES_PER_CODE)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = same_conv(channels, channels, 3)
        self.second = same_conv(channels, channels, 3)
        self.output = same_conv(channels, channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        change: Tensor = self.output(self.second(self.first(hidden).relu()).relu())
        return hidden + change


class Codebook(nn.Module):
    """Each vector is a moving average of the points nearest to it.

    `use` is that of their share, and 1 if all codes are used alike. Both forget by the number of
    points and not of batches, or a small batch would find most codes unused.
    """

    vectors: Tensor
    use: Tensor

    def __init__(self, size: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.randn(size, channels))
        self.register_buffer("use", torch.zeros(size))

    @torch.no_grad()
    def nearest(self, points: Tensor) -> Tensor:
        """[..., channels] to codes [...]."""
        with in_fp32(points):
            lengths = self.vectors.square().sum(1)
            return (lengths - 2 * points.float() @ self.vectors.T).argmin(-1)

    @torch.no_grad()
    def learn(self, points: Tensor, codes: Tensor, revive: bool) -> None:
        """`points`: [points, channels]. `revive` moves each unused code to a random point."""
        size = len(self.vectors)
        rounds = len(points) / size
        rate = 1 - _DECAY**rounds
        with in_fp32(points):
            members = (torch.arange(size, device=codes.device)[:, None] == codes) / rounds
            shares = members.sum(1)
            self.use.lerp_(shares, rate)
            pull = members @ points - shares[:, None] * self.vectors
            self.vectors.add_(rate * pull / self.use.clamp(min=1e-6)[:, None])
        if revive:
            dead = self.use < _DEAD_BELOW
            drawn = points[torch.randint(len(points), (size,), device=points.device)]
            self.vectors.copy_(torch.where(dead[:, None], drawn, self.vectors))
            self.use.masked_fill_(dead, _USE_WHEN_REVIVED)


class Dvae(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        narrow, wide = sizes.dvae_channels, 2 * sizes.dvae_channels
        self.log_mel = ScaledLogMel(fft_size=1024)
        self.halvers = nn.ModuleList(
            [nn.Conv1d(MEL_BINS, narrow, 3, 2, 1), nn.Conv1d(narrow, wide, 3, 2, 1)]
        )
        self.encoder = nn.Sequential(*(_Residual(wide) for _ in range(RESIDUAL_BLOCKS)))
        self.to_point = same_conv(wide, sizes.code_channels, 1)
        self.codebook = Codebook(sizes.codebook_size, sizes.code_channels)
        self.from_point = same_conv(sizes.code_channels, wide, 1)
        self.decoder = nn.Sequential(*(_Residual(wide) for _ in range(RESIDUAL_BLOCKS)))
        self.doublers = nn.ModuleList([same_conv(wide, wide, 3), same_conv(wide, narrow, 3)])
        self.output = same_conv(narrow, MEL_BINS, 1)

    @torch.no_grad()
    def centre_on(self, means: Tensor) -> None:
        """Start as if the log-mels had these `means` [mel bins] taken off, and a wider spread."""
        first = cast(nn.Conv1d, self.halvers[0])
        assert first.bias is not None
        assert self.output.bias is not None
        first.weight *= _INPUT_GAIN
        first.bias -= first.weight.sum(2) @ means
        self.output.bias.copy_(means)

    def encode(self, log_mel: Tensor) -> Tensor:
        """[batch, mel bins, frames] to points [batch, frames / 4, code channels]."""
        hidden = log_mel
        for halver in self.halvers:
            hidden = halver(hidden).relu()
        points: Tensor = self.to_point(self.encoder(hidden))
        return points.transpose(1, 2).float()

    def decode(self, points: Tensor) -> Tensor:
        """[batch, codes, code channels] to [batch, mel bins, 4 * codes]."""
        hidden = self.decoder(self.from_point(points.transpose(1, 2)))
        for doubler in self.doublers:
            hidden = doubler(F.interpolate(hidden, scale_factor=2)).relu()
        log_mel: Tensor = self.output(hidden)
        return log_mel.float()

    def codes(self, waveform: Tensor) -> Tensor:
        """One clip's [samples] to [codes], which no padding or half precision has touched."""
        with in_fp32(waveform):
            points = self.encode(self.log_mel(waveform[None]))
        return self.codebook.nearest(points[0, : code_count(len(waveform))])
