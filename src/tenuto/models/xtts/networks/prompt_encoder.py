"""From reference audio to the GPT's prompt: the conditioning encoder, then the perceiver."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.xtts.networks.features import ScaledLogMel
from tenuto.models.xtts.networks.transformer import INITIAL_DEVIATION
from tenuto.models.xtts.spec import MEL_BINS, PROMPT_VECTORS, Architecture
from tenuto.nn.attention import attend, join_heads, split_heads
from tenuto.nn.cpu.products import Linear
from tenuto.nn.layers import zero_conv

_FRAME_BLOCKS = 6
_PERCEIVER_LAYERS, _PERCEIVER_HEADS, _PERCEIVER_CHANNELS = 2, 8, 512


class _FrameAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        most_groups = 32 if width > 64 else 16 if width > 16 else 8
        self.norm = nn.GroupNorm(math.gcd(width, most_groups), width)
        self.qkv = nn.Conv1d(width, 3 * width, 1)
        self.output = zero_conv(width, width)

    def forward(self, frames: Tensor) -> Tensor:
        frames = self.norm(frames.float())
        # Each head's query, key and value lie together. Fused attention needs them contiguous.
        by_head = split_heads(self.qkv(frames).transpose(1, 2).contiguous(), self._heads)
        queries, keys, values = by_head.chunk(3, 3)
        attended = join_heads(F.scaled_dot_product_attention(queries, keys, values))
        output: Tensor = frames + self.output(attended.transpose(1, 2))
        return output


class _PerceiverLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width * 8 // 3
        self.query = Linear(width, _PERCEIVER_CHANNELS, bias=False)
        self.key_value = Linear(width, 2 * _PERCEIVER_CHANNELS, bias=False)
        self.attention_output = Linear(_PERCEIVER_CHANNELS, width, bias=False)
        self.expand = Linear(width, 2 * inner)
        self.contract = Linear(inner, width)

    def forward(self, summary: Tensor, frames: Tensor) -> Tensor:
        keys, values = self.key_value(torch.cat([summary, frames], 1)).chunk(2, 2)
        attended = attend(self.query(summary), keys, values, _PERCEIVER_HEADS)
        summary = summary + self.attention_output(attended)
        content, gate = self.expand(summary).chunk(2, 2)
        output: Tensor = summary + self.contract(content * F.gelu(gate))
        return output


class PromptEncoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.log_mel = ScaledLogMel(fft_size=2048)
        self.input = nn.Conv1d(MEL_BINS, sizes.width, 1)
        self.blocks = nn.ModuleList(
            _FrameAttention(sizes.width, sizes.heads) for _ in range(_FRAME_BLOCKS)
        )
        self.queries = nn.Parameter(INITIAL_DEVIATION * torch.randn(PROMPT_VECTORS, sizes.width))
        self.perceiver = nn.ModuleList(
            _PerceiverLayer(sizes.width) for _ in range(_PERCEIVER_LAYERS)
        )
        self.norm = nn.RMSNorm(sizes.width, eps=1e-24)

    def forward(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, prompt vectors, width]."""
        frames = self.input(self.log_mel(waveform))
        for block in self.blocks:
            frames = block(frames)
        summary = self.queries.expand(len(waveform), -1, -1)
        for layer in self.perceiver:
            summary = layer(summary, frames.transpose(1, 2))
        prompt: Tensor = self.norm(summary.float())
        return prompt
