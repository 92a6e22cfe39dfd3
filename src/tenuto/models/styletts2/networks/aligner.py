"""A small speech recogniser, whose attention says where each token is spoken."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import MEL_BINS, Architecture
from tenuto.models.styletts2.networks.attending import Ingredients, attend_in_turn
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.models.styletts2.networks.shapes import convolved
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
        hidden = self.dropout(self.norm(F.relu(convolved(self.dilated, signal))))
        change: Tensor = self.dropout(F.relu(convolved(self.plain, hidden)))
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
        cell, channels = self.cell, heard.shape[2]
        offsets = (cell.bias_ih + cell.bias_hh)[:, None]
        together = torch.cat([cell.weight_ih, cell.weight_hh, offsets], dim=1)
        of_input, of_forget, of_cell, of_output = together.chunk(4)
        reordered = torch.cat([of_cell, of_output, of_forget, of_input])
        widths = [self.symbols.embedding_dim, channels, channels, 1]
        of_symbols, of_context, of_state, offsets = reordered.split(widths, dim=1)
        given = Ingredients(
            from_symbols=F.linear(self.symbols(tokens.T), of_symbols, offsets[:, 0]),
            from_frames=F.linear(heard, of_context),
            from_state=torch.cat([of_state, self.query.weight]).T,
            keys=self.key(heard.transpose(0, 1)),
            location=self.location(self.location_filters.weight.permute(1, 2, 0)),
            score=self.score.weight[0],
            bias=bias.permute(1, 2, 0),
        )
        attention, states = attend_in_turn(given)
        attention = attention.permute(2, 0, 1).contiguous()
        merged = self.merge(torch.cat([states.transpose(0, 1), attention @ heard], dim=2)).tanh()
        return attention, self.output(self.dropout(merged))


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
        with weights_ready(mel, self.input, self.blocks, self.narrow):
            heard = self.blocks(convolved(self.input, self.cosines.T @ mel))
            heard = convolved(self.narrow, heard).transpose(1, 2)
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
