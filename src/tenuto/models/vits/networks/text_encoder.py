"""From tokens to a Gaussian prior over latents."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.vits.spec import Architecture
from tenuto.nn.cpu.convolutions import Conv
from tenuto.nn.layers import ChannelNorm, same_conv

# Attention knows a neighbour's offset up to this many tokens either way.
_REACH = 4
_OFFSETS = 2 * _REACH + 1


def _band_to_square(band: Tensor) -> Tensor:
    """[..., tokens, offsets] to [..., tokens, tokens], zero outside the band.

    Reading rows back one element shorter than they were written shifts each by its index.
    """
    *leading, tokens, _ = band.shape
    flat = F.pad(band, (0, tokens)).flatten(2)[:, :, : tokens * (tokens + 2 * _REACH)]
    return flat.reshape(*leading, tokens, -1)[..., _REACH : _REACH + tokens]


def _square_to_band(square: Tensor) -> Tensor:
    """[..., tokens, tokens] to [..., tokens, offsets]: the reverse shift."""
    *leading, tokens, _ = square.shape
    flat = F.pad(F.pad(square, (_REACH, _REACH)).flatten(2), (0, tokens))
    return flat.reshape(*leading, tokens, -1)[..., :_OFFSETS]


class RelativeAttention(nn.Module):
    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.head_channels = heads, channels // heads
        self.query, self.key, self.value, self.output = (
            Conv(channels, channels, 1) for _ in range(4)
        )
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight)
        self.offset_keys, self.offset_values = (
            nn.Parameter(torch.randn(1, _OFFSETS, self.head_channels) / self.head_channels**0.5)
            for _ in range(2)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, token_mask: Tensor) -> Tensor:
        batch, channels, tokens = hidden.shape
        query, key, value = (
            project(hidden).reshape(batch, self.heads, self.head_channels, tokens).transpose(2, 3)
            for project in (self.query, self.key, self.value)
        )
        query = query / math.sqrt(self.head_channels)
        by_offset = _band_to_square(query @ self.offset_keys.transpose(1, 2))
        logits = query @ key.transpose(2, 3) + by_offset
        weights = self.dropout(logits.masked_fill(token_mask[:, None] == 0, -1e4).softmax(3))
        mixed = weights @ value + _square_to_band(weights) @ self.offset_values
        result: Tensor = self.output(
            mixed.transpose(1, 2).reshape(batch, tokens, channels).transpose(1, 2)
        )
        return result


class EncoderLayer(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, inner = sizes.hidden_channels, sizes.text_feed_forward_channels
        self.attention = RelativeAttention(channels, sizes.text_heads, sizes.text_dropout)
        self.attention_norm = ChannelNorm(channels)
        self.widen = same_conv(channels, inner, sizes.text_kernel, kind=Conv)
        self.narrow = same_conv(inner, channels, sizes.text_kernel, kind=Conv)
        self.output_norm = ChannelNorm(channels)
        self.dropout = nn.Dropout(sizes.text_dropout)

    def forward(self, hidden: Tensor, token_mask: Tensor) -> Tensor:
        hidden = self.attention_norm(hidden + self.dropout(self.attention(hidden, token_mask)))
        inner = self.dropout(self.widen(hidden * token_mask).relu())
        result: Tensor = self.output_norm(hidden + self.dropout(self.narrow(inner * token_mask)))
        return result


class EncodedText(NamedTuple):
    """All [batch, channels, tokens], in fp32."""

    hidden: Tensor
    mean: Tensor
    log_scale: Tensor


class TextEncoder(nn.Module):
    def __init__(self, embedding_rows: int, sizes: Architecture) -> None:
        super().__init__()
        self.embedding = nn.Embedding(embedding_rows, sizes.hidden_channels)
        nn.init.normal_(self.embedding.weight, std=sizes.hidden_channels**-0.5)
        self.layers = nn.ModuleList(EncoderLayer(sizes) for _ in range(sizes.text_layers))
        self.to_prior = nn.Conv1d(sizes.hidden_channels, 2 * sizes.latent_channels, 1)

    def forward(self, tokens: Tensor, token_mask: Tensor) -> EncodedText:
        """`tokens`: [batch, tokens]. `token_mask`: [batch, 1, tokens]."""
        hidden = self.embedding(tokens).transpose(1, 2) * math.sqrt(self.embedding.embedding_dim)
        for layer in self.layers:
            hidden = layer(hidden * token_mask, token_mask)
        hidden = hidden * token_mask
        mean, log_scale = (self.to_prior(hidden) * token_mask).chunk(2, 1)
        return EncodedText(hidden, mean, log_scale)
