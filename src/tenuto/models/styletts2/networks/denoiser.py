"""The transformer that finds the clean style in a noisy one."""

import math
from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import StyledLayerNorm, ready_for
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.models.styletts2.networks.shapes import planned_length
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

    def forward(self, hidden: Tensor, reference: Tensor, visible: Tensor | None) -> Tensor:
        if isinstance(self.query_norm, StyledLayerNorm):
            assert isinstance(self.memory_norm, StyledLayerNorm)
            normed = F.layer_norm(hidden, hidden.shape[2:])
            asking = self.query_norm.steer(normed, reference)
            asked = self.memory_norm.steer(normed, reference)
        else:
            asking, asked = self.query_norm(hidden), self.memory_norm(hidden)
        keys, values = self.memory(asked).chunk(2, dim=2)
        hidden = hidden + self.merge(attend(self.query(asking), keys, values, self.heads, visible))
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

    def ready(self, like: Tensor, reference: Tensor | None) -> AbstractContextManager[None]:
        """For several passes with one `reference`. `like` is on the denoiser's device."""
        if reference is None or self.from_reference is None:
            return weights_ready(like, self.layers)
        return ready_for(reference, self.layers)

    def conditions(self, levels: Tensor, reference: Tensor | None) -> Tensor:
        """Noise `levels` [passes, batch, 1] to [passes, batch, channels]."""
        angles = 2 * math.pi * levels * self.level_frequencies
        condition = F.gelu(self.from_level(torch.cat([levels, angles.sin(), angles.cos()], dim=2)))
        if self.from_reference is not None:
            condition = condition + F.gelu(self.from_reference(reference))
        for layer in self.condition:
            condition = F.gelu(layer(condition))
        return condition

    def forward(
        self, style: Tensor, condition: Tensor, text: Tensor, reference: Tensor | None
    ) -> Tensor:
        """Styles are [batch, 2 x style], `text` [batch, tokens, bert], `condition` [batch, all]."""
        tokens, visible = text.shape[1], None
        hidden = torch.cat([style[:, None].expand(-1, tokens, -1), text], dim=2)
        # The published models learned with the batch's own padding, so only ours is hidden.
        if not hidden.is_cpu:
            hidden = F.pad(hidden, (0, 0, 0, planned_length(tokens) - tokens))
            visible = torch.arange(hidden.shape[1], device=text.device)[None] < tokens
        condition = condition[:, None].to(hidden.dtype)
        for layer in self.layers:
            hidden = layer(hidden + condition, reference, visible)
        with in_fp32(hidden):
            mean = hidden[:, :tokens].float().mean(dim=1)
            return F.linear(mean, self.output.weight.flatten(1), self.output.bias)
