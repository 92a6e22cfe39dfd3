"""GPT-2's stack of layers, with a key-value cache."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.xtts.networks.adapters import AdaptableLinear
from tenuto.models.xtts.spec import Architecture
from tenuto.nn.attention import join_heads, split_heads

INITIAL_DEVIATION = 0.02


class LayerCache:
    """One layer's keys and values so far, in room for `capacity` positions."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._length = 0
        self._stored = torch.empty(0)

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Add [batch, heads, length, size] of each, and return all."""
        start, self._length = self._length, self._length + keys.shape[2]
        if not start:
            self._stored = keys.new_empty(2, *keys.shape[:2], self._capacity, keys.shape[3])
        self._stored[:, :, :, start : self._length] = torch.stack([keys, values])
        return self._stored[0, :, :, : self._length], self._stored[1, :, :, : self._length]


class _Layer(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width, into_stream = sizes.width, INITIAL_DEVIATION / math.sqrt(2 * sizes.layers)
        self._heads = sizes.heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = AdaptableLinear(width, 3 * width, INITIAL_DEVIATION)
        self.attention_output = AdaptableLinear(width, width, into_stream)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = AdaptableLinear(width, 4 * width, INITIAL_DEVIATION)
        self.contract = AdaptableLinear(4 * width, width, into_stream)
        self.dropout = nn.Dropout(sizes.dropout)

    def forward(self, hidden: Tensor, cache: LayerCache | None) -> Tensor:
        projected = self.qkv(self.attention_norm(hidden))
        queries, keys, values = split_heads(projected, 3 * self._heads).chunk(3, 1)
        if cache:
            keys, values = cache.extend(keys, values)
        attended = F.scaled_dot_product_attention(
            queries,
            keys,
            values,
            dropout_p=self.dropout.p if self.training else 0.0,
            is_causal=cache is None or hidden.shape[1] > 1,
        )
        hidden = hidden + self.dropout(self.attention_output(join_heads(attended)))
        inner = F.gelu(self.expand(self.feed_forward_norm(hidden)), approximate="tanh")
        output: Tensor = hidden + self.dropout(self.contract(inner))
        return output


class Transformer(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.dropout = nn.Dropout(sizes.dropout)
        self.layers = nn.ModuleList(_Layer(sizes) for _ in range(sizes.layers))
        self.norm = nn.LayerNorm(sizes.width)

    def new_cache(self, capacity: int) -> list[LayerCache]:
        return [LayerCache(capacity) for _ in self.layers]

    def forward(self, hidden: Tensor, cache: list[LayerCache] | None = None) -> Tensor:
        """[batch, length, width], causally. After its first use, a cache takes one position."""
        hidden = self.dropout(hidden)
        for index, layer in enumerate(self.layers):
            hidden = layer(hidden, cache[index] if cache else None)
        output: Tensor = self.norm(hidden)
        return output
