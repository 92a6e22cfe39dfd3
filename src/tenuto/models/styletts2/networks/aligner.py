"""A small speech recogniser, whose attention says where each token is spoken."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import MEL_BINS, Architecture
from tenuto.nn.layers import in_fp32, same_conv
from tenuto.nn.sequences import length_mask

_START_TOKEN, _HIDDEN_TOKEN = 1, 3
_HIDDEN_SHARE = 0.1


def _cosine_basis() -> Tensor:
    """The first half of the orthonormal DCT-II, [mel bins, coefficients]."""
    angles = torch.outer(torch.arange(MEL_BINS) + 0.5, torch.arange(MEL_BINS // 2.0))
    return F.normalize(torch.cos(angles * math.pi / MEL_BINS), dim=0)


class _Unit(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilated = same_conv(channels, channels, 3, dilation)
        self.norm = nn.GroupNorm(8, channels)
        self.plain = same_conv(channels, channels, 3)
        self.dropout = nn.Dropout(0.2)

    def forward(self, signal: Tensor) -> Tensor:
        hidden = self.dropout(self.norm(F.relu(self.dilated(signal))))
        change: Tensor = self.dropout(F.relu(self.plain(hidden)))
        return signal + change


class AlignerBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.units = nn.Sequential(*(_Unit(channels, dilation) for dilation in (1, 3, 9)))
        self.norm = nn.GroupNorm(1, channels)

    def forward(self, signal: Tensor) -> Tensor:
        normed: Tensor = self.norm(self.units(signal))
        return normed


class _Speller(nn.Module):
    """Predicts each token from the ones before it, attending by content and by location."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, filters = sizes.aligner_channels // 2, sizes.aligner_channels // 8
        self.symbols = nn.Embedding(sizes.symbol_rows, sizes.aligner_embedding_channels)
        self.cell = nn.LSTMCell(sizes.aligner_embedding_channels + channels, channels)
        self.query = nn.Linear(channels, channels, bias=False)
        self.key = nn.Linear(channels, channels, bias=False)
        self.location_filters = same_conv(2, filters, 63, bias=False)
        self.location = nn.Linear(filters, channels, bias=False)
        self.score = nn.Linear(channels, 1, bias=False)
        self.merge = nn.Linear(2 * channels, channels)
        self.dropout = nn.Dropout(0.5)
        self.output = nn.Linear(channels, sizes.symbol_rows)

    def forward(self, heard: Tensor, tokens: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """`heard`: [batch, frames, channels]. `bias` [batch, tokens, frames] joins the scores."""
        keys = self.key(heard)
        state = memory = context = heard.new_zeros(len(heard), heard.shape[2])
        attention = covered = heard.new_zeros(heard.shape[:2])
        attentions, summaries = [], []
        for symbol, own_bias in zip(self.symbols(tokens).unbind(1), bias.unbind(1), strict=True):
            state, memory = self.cell(torch.cat([symbol, context], dim=1), (state, memory))
            places = self.location_filters(torch.stack([attention, covered], dim=1))
            match = keys + self.query(state)[:, None] + self.location(places.transpose(1, 2))
            attention = (self.score(match.tanh())[..., 0] + own_bias).softmax(dim=1)
            covered = covered + attention
            context = torch.bmm(attention[:, None], heard)[:, 0]
            attentions.append(attention)
            summaries.append(torch.cat([state, context], dim=1))
        merged = self.merge(torch.stack(summaries, dim=1)).tanh()
        return torch.stack(attentions, dim=1), self.output(self.dropout(merged))


class Aligner(nn.Module):
    cosines: Tensor

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels = sizes.aligner_channels
        self.register_buffer("cosines", _cosine_basis())
        self.input = nn.Conv1d(MEL_BINS // 2, channels, 7, 2, 3)
        self.blocks = nn.Sequential(*(AlignerBlock(channels) for _ in range(sizes.aligner_layers)))
        self.narrow = nn.Conv1d(channels, channels // 2, 1)
        self.speller = _Speller(sizes)
        # Never run. It is kept so that a checkpoint goes back to the reference whole.
        self.ctc_head = nn.ModuleList(
            [nn.Linear(channels // 2, channels), nn.Linear(channels, sizes.symbol_rows)]
        ).requires_grad_(False)

    def forward(
        self,
        mel: Tensor,
        frame_counts: Tensor,
        tokens: Tensor,
        token_counts: Tensor,
        guide: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Attention [batch, tokens, frames], zero in the padding, and [batch, tokens, symbols].

        It leans towards the durations `guide` [batch, tokens], and so can start untrained.
        """
        heard = self.narrow(self.blocks(self.input(self.cosines.T @ mel))).transpose(1, 2)
        if self.training:
            hidden = torch.rand(tokens.shape, device=tokens.device) < _HIDDEN_SHARE
            tokens = tokens.masked_fill(hidden, _HIDDEN_TOKEN)
        prompts = F.pad(tokens, (1, 0), value=_START_TOKEN)
        rows, frames = prompts.shape[1], heard.shape[1]
        with in_fp32(heard):
            bias = length_mask(frame_counts, frames).log().expand(-1, rows, -1)
            if guide is not None:
                durations = F.pad(guide, (1, 0))[..., None]
                last, frame = durations.cumsum(1) - 1, torch.arange(frames, device=mel.device)
                distance = torch.maximum(frame - last, last + 1 - durations - frame).clamp(min=0)
                # Bounded, since far smaller weights would be denormal numbers, which are slow.
                bias = bias - (distance.square() / 2).clamp(max=30)
            attention, logits = self.speller(heard.float(), prompts, bias)
        # Row n + 1 has just read token n, and row n predicts it.
        token_mask = length_mask(token_counts, rows - 1).transpose(1, 2)
        return attention[:, 1:] * token_mask, logits[:, :-1]
