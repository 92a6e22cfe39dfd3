"""Durations, pitch and energy, from the text and a prosodic style."""

import torch
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import BiLstm, StyledBlock, StyledLayerNorm, ready_for
from tenuto.models.styletts2.networks.shapes import convolved
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import length_mask


class _CurveHead(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        full, half = sizes.hidden_channels, sizes.hidden_channels // 2
        self.blocks = nn.ModuleList(
            StyledBlock(a, b, sizes.style_channels, doubles=a != b, dropout=sizes.dropout)
            for a, b in ((full, full), (full, half), (half, half))
        )
        self.output = nn.Conv1d(half, 1, 1)

    def forward(self, hidden: Tensor, style: Tensor, any_length: bool) -> Tensor:
        for block in self.blocks:
            hidden = block(hidden, style, any_length)
        # bf16 would round a pitch to the nearest hertz or two.
        with in_fp32(hidden):
            hidden = hidden.float()
            return (convolved(self.output, hidden) if any_length else self.output(hidden))[:, 0]


class Predictor(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, style = sizes.hidden_channels, sizes.style_channels
        self.lstms = nn.ModuleList(BiLstm(channels + style, channels) for _ in range(sizes.layers))
        self.norms = nn.ModuleList(StyledLayerNorm(style, channels) for _ in range(sizes.layers))
        self.dropout = nn.Dropout(sizes.dropout)
        self.duration_lstm = BiLstm(channels + style, channels)
        self.duration_dropout = nn.Dropout(0.5)
        self.duration_output = nn.Linear(channels, sizes.longest_duration)
        nn.init.xavier_uniform_(self.duration_output.weight)
        self.curve_lstm = BiLstm(channels + style, channels)
        self.pitch = _CurveHead(sizes)
        self.energy = _CurveHead(sizes)
        # Weights of the usual size would need thousands of steps to reach a voice's hertz.
        self.pitch.output.weight.data *= 100

    def encode(self, text: Tensor, style: Tensor, token_counts: Tensor) -> Tensor:
        """[batch, tokens, hidden] and [batch, style] to [batch, tokens, hidden + style]."""
        token_mask = length_mask(token_counts, text.shape[1]).transpose(1, 2)
        at_each_token = style[:, None].expand(-1, text.shape[1], -1)
        hidden = torch.cat([text, at_each_token], dim=2)
        with ready_for(style, self.norms):
            for lstm, norm in zip(self.lstms, self.norms, strict=True):
                assert isinstance(lstm, BiLstm)
                assert isinstance(norm, StyledLayerNorm)
                read = norm.normalise(self.dropout(lstm.read(hidden, token_counts)), style)
                hidden = torch.cat([read, at_each_token], dim=2)
        return hidden * token_mask

    def duration_logits(self, encoded: Tensor, token_counts: Tensor) -> Tensor:
        """[batch, tokens, longest duration]: logit k says that the token outlasts k frames."""
        hidden = self.duration_dropout(self.duration_lstm.read(encoded, token_counts))
        with in_fp32(hidden):
            logits: Tensor = self.duration_output(hidden)
        return logits

    def curves(
        self, encoded_frames: Tensor, style: Tensor, *, any_length: bool = False
    ) -> tuple[Tensor, Tensor]:
        """[batch, hidden + style, frames] to pitch in hertz and energy, [batch, mel frames].

        `any_length` is for frames that are no crop of one of a few lengths.
        """
        hidden = self.curve_lstm.read(encoded_frames.transpose(1, 2)).transpose(1, 2)
        with ready_for(style, self.pitch.blocks, self.energy.blocks):
            return self.pitch(hidden, style, any_length), self.energy(hidden, style, any_length)


def durations_of(logits: Tensor) -> Tensor:
    """[batch, tokens, longest duration] to unrounded frames, [batch, tokens]."""
    return logits.sigmoid().sum(dim=2)
