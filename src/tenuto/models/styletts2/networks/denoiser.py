"""The transformer that finds the clean style in a noisy one."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import StyledLayerNorm
from tenuto.nn.attention import attend
from tenuto.nn.cpu.products import Linear
from tenuto.nn.layers import in_fp32


class DenoiserLayer(nn.Module):
    def __init__(self, sizes: Architecture, channels: int) -> None:
        super().__init__()
        inner = sizes.diffusion_heads * sizes.diffusion_head_channels
        self.heads = sizes.diffusion_heads
        self.query_norm, self.memory_norm = (
            StyledLayerNorm(2 * sizes.style_channels, channels)
            if sizes.multispeaker
            else nn.LayerNorm(channels)
            for _ in range(2)
        )
        self.query = Linear(channels, inner, bias=False)
        self.memory = Linear(channels, 2 * inner, bias=False)
        self.merge = Linear(inner, channels)
        self.widen = Linear(channels, channels * sizes.diffusion_widening)
        self.narrow = Linear(channels * sizes.diffusion_widening, channels)

    def forward(self, hidden: Tensor, reference: Tensor) -> Tensor:
        asking, asked = (
            norm.normalise(hidden, reference) if isinstance(norm, StyledLayerNorm) else norm(hidden)
            for norm in (self.query_norm, self.memory_norm)
        )
        keys, values = self.memory(asked).chunk(2, dim=2)
        # The published models learned without a padding mask.
        hidden = hidden + self.merge(attend(self.query(asking), keys, values, self.heads))
        output: Tensor = hidden + self.narrow(F.gelu(self.widen(hidden)))
        return output


class Denoiser(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        style = 2 * sizes.style_channels
        channels = style + sizes.bert_channels
        self.level_frequencies = nn.Parameter(torch.randn(style // 2))
        self.from_level = Linear(style + 1, channels)
        self.from_reference = Linear(style, channels) if sizes.multispeaker else None
        self.condition = nn.ModuleList(Linear(channels, channels) for _ in range(2))
        self.no_text = nn.Embedding(sizes.bert_positions, sizes.bert_channels)
        self.layers = nn.ModuleList(
            DenoiserLayer(sizes, channels) for _ in range(sizes.diffusion_layers)
        )
        self.output = nn.Conv1d(channels, style, 1)

    def forward(
        self, style: Tensor, level: Tensor, text: Tensor, reference: Tensor | None
    ) -> Tensor:
        """Styles are [batch, 2 x style], `level` [batch, 1], `text` [batch, tokens, bert]."""
        angles = 2 * math.pi * level * self.level_frequencies
        condition = F.gelu(self.from_level(torch.cat([level, angles.sin(), angles.cos()], dim=1)))
        if self.from_reference is not None:
            condition = condition + F.gelu(self.from_reference(reference))
        for layer in self.condition:
            condition = F.gelu(layer(condition))
        hidden = torch.cat([style[:, None].expand(-1, text.shape[1], -1), text], dim=2)
        for layer in self.layers:
            hidden = layer(hidden + condition[:, None], reference)
        with in_fp32(hidden):
            estimate: Tensor = self.output(hidden.float().mean(dim=1)[..., None])[..., 0]
        return estimate
