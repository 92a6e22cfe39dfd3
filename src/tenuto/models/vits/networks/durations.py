"""Stochastic durations: a flow over each token's log duration and one auxiliary variable.

Everything here runs in fp32, since the splines lose their log-determinants in half precision.
Tensors are [batch, channels, tokens] unless noted, and masks [batch, 1, tokens].
"""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.vits.networks import spline
from tenuto.models.vits.spec import Architecture
from tenuto.nn.cpu.convolutions import Conv, laid_out
from tenuto.nn.layers import ChannelNorm, in_fp32, same_conv, zero_conv

SPLINES = 4

_SHORTEST = 1e-5


def _gelu(normed: Tensor) -> Tensor:
    # Its backward pass is several times slower on the transposed view that a norm gives.
    return F.gelu(normed.transpose(1, 2)).transpose(1, 2)


class SeparableLayer(nn.Module):
    def __init__(self, channels: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.along_time = same_conv(channels, channels, 3, dilation, groups=channels, kind=Conv)
        self.time_norm = ChannelNorm(channels)
        self.across_channels = Conv(channels, channels, 1)
        self.channel_norm = ChannelNorm(channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        change = _gelu(self.time_norm(self.along_time(hidden * mask)))
        change = _gelu(self.channel_norm(self.across_channels(change)))
        result: Tensor = hidden + self.dropout(change)
        return result


class SeparableNet(nn.Module):
    def __init__(self, inputs: int, channels: int, output: nn.Module, dropout: float = 0.0) -> None:
        super().__init__()
        self.input = nn.Conv1d(inputs, channels, 1)
        self.layers = nn.ModuleList(SeparableLayer(channels, d, dropout) for d in (1, 3, 9))
        self.output = output

    def forward(self, inputs: Tensor, mask: Tensor, condition: Tensor | None = None) -> Tensor:
        hidden = self.input(inputs) if condition is None else self.input(inputs) + condition
        hidden = laid_out(hidden)
        for layer in self.layers:
            hidden = layer(hidden, mask)
        result: Tensor = self.output(hidden) * mask
        return result


class SplineCoupling(nn.Module):
    """Bends the second of two channels by a spline that the first decides."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.net = SeparableNet(1, channels, zero_conv(channels, spline.PARAMETERS))
        self._temperature = math.sqrt(channels)

    def forward(
        self, pair: Tensor, mask: Tensor, condition: Tensor, undo: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The new pair, and the log-determinant summed over the batch."""
        shape = self.net(pair[:, :1], mask, condition).transpose(1, 2)
        widths, heights, slopes = shape.split([spline.BINS, spline.BINS, spline.BINS - 1], 2)
        bent, log_slopes = spline.spline(
            pair[:, 1], widths / self._temperature, heights / self._temperature, slopes, undo
        )
        return torch.stack([pair[:, 0], bent], 1) * mask, (log_slopes * mask[:, 0]).sum()


class Affine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2, 1))
        self.log_scale = nn.Parameter(torch.zeros(2, 1))

    def forward(self, pair: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return (pair * self.log_scale.exp() + self.shift) * mask, self.log_scale.sum() * mask.sum()

    def inverse(self, pair: Tensor, mask: Tensor) -> Tensor:
        return (pair - self.shift) * (-self.log_scale).exp() * mask


def _run_flow(
    affine: Affine, splines: Iterable[nn.Module], pair: Tensor, mask: Tensor, condition: Tensor
) -> tuple[Tensor, Tensor]:
    pair, log_determinant = affine(pair, mask)
    for coupling in splines:
        pair, change = coupling(pair, mask, condition)
        pair, log_determinant = pair.flip(1), log_determinant + change
    return pair, log_determinant


class DurationPredictor(nn.Module):
    """The half that speech needs."""

    def __init__(self, sizes: Architecture, speaker_channels: int) -> None:
        super().__init__()
        channels = sizes.duration_channels
        output = nn.Conv1d(channels, channels, 1)
        self.text_net = SeparableNet(
            sizes.hidden_channels, channels, output, sizes.duration_dropout
        )
        hears_speaker = speaker_channels and sizes.durations_depend_on_speaker
        self.from_speaker = nn.Conv1d(speaker_channels, channels, 1) if hears_speaker else None
        self.affine = Affine()
        self.splines = nn.ModuleList(SplineCoupling(channels) for _ in range(SPLINES - 1))

    @torch.no_grad()
    def stretch(self, factor: float) -> None:
        """Multiply every duration that it will predict."""
        self.affine.shift[0] -= math.log(factor) * self.affine.log_scale[0].exp()

    def condition(self, text: Tensor, token_mask: Tensor, speaker: Tensor | None) -> Tensor:
        """Durations learn from the text encoder and the speaker table, but never train them."""
        offset = None
        if self.from_speaker and speaker is not None:
            offset = self.from_speaker(speaker.detach())
        result: Tensor = self.text_net(text.detach(), token_mask, offset)
        return result

    def forward(
        self, text: Tensor, token_mask: Tensor, speaker: Tensor | None, noise: Tensor
    ) -> Tensor:
        """Log durations in frames, [batch, tokens], from `noise` [batch, 2, tokens]."""
        with in_fp32(text):
            condition, pair = self.condition(text, token_mask, speaker), noise
            for coupling in reversed(self.splines):
                pair, _ = coupling(pair.flip(1), token_mask, condition, undo=True)
            return self.affine.inverse(pair.flip(1), token_mask)[:, 0]


class DurationPosterior(nn.Module):
    """The half that only training needs.

    It proposes the fraction that rounding took from each duration, and the auxiliary variable.
    It also holds the flow's first spline, which bends that variable alone and so cannot affect
    a sampled duration.
    """

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels = sizes.duration_channels
        output = nn.Conv1d(channels, channels, 1)
        self.duration_net = SeparableNet(1, channels, output, sizes.duration_dropout)
        self.affine = Affine()
        self.splines = nn.ModuleList(SplineCoupling(channels) for _ in range(SPLINES))
        self.auxiliary_spline = SplineCoupling(channels)

    def forward(
        self,
        predictor: DurationPredictor,
        durations: Tensor,
        text: Tensor,
        token_mask: Tensor,
        speaker: Tensor | None,
    ) -> Tensor:
        """A bound on the negative log-likelihood of `durations` [batch, tokens], per token."""
        with in_fp32(text):
            mask, frames = token_mask, durations[:, None].float()
            condition = predictor.condition(text, mask, speaker)
            noise = torch.randn_like(mask.expand(-1, 2, -1)) * mask
            informed = condition + self.duration_net(frames, mask)
            proposal, proposal_change = _run_flow(self.affine, self.splines, noise, mask, informed)
            logit, auxiliary = proposal.chunk(2, 1)
            sigmoid_change = ((F.logsigmoid(logit) + F.logsigmoid(-logit)) * mask).sum()

            log_frames = (frames - logit.sigmoid()).clamp(min=_SHORTEST).log() * mask
            splines = [self.auxiliary_spline, *predictor.splines]
            pair = torch.cat([log_frames, auxiliary], 1)
            whitened, flow_change = _run_flow(predictor.affine, splines, pair, mask, condition)

            # The two Gaussians' constants cancel.
            energy = (whitened.square() - noise.square()).sum() / 2
            changes = proposal_change + sigmoid_change + flow_change - log_frames.sum()
            return (energy - changes) / mask.sum()
