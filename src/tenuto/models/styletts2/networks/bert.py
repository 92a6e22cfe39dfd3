"""PL-BERT: an ALBERT over phonemes, which applies one transformer layer again and again."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.models.styletts2.networks.shapes import padded
from tenuto.nn.attention import attend
from tenuto.nn.cpu.products import Linear, linear

_EPSILON = 1e-12


class BertLayer(nn.Module):
    def __init__(self, channels: int, wide_channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (
            Linear(channels, channels) for _ in range(4)
        )
        self.attention_norm = nn.LayerNorm(channels, _EPSILON)
        self.widen = Linear(channels, wide_channels)
        self.narrow = Linear(wide_channels, channels)
        self.output_norm = nn.LayerNorm(channels, _EPSILON)

    def joined(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias that give queries, keys and values in one product."""
        three = self.query, self.key, self.value
        return torch.cat([each.weight for each in three]), torch.cat([each.bias for each in three])

    def forward(self, hidden: Tensor, visible: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`weight` and `bias` are the `joined` ones."""
        queries, keys, values = linear(hidden, weight, bias).chunk(3, dim=2)
        seen = attend(queries, keys, values, self.heads, visible)
        hidden = self.attention_norm(hidden + self.merge(seen))
        change = self.narrow(F.gelu(self.widen(hidden), approximate="tanh"))
        output: Tensor = self.output_norm(hidden + change)
        return output


class Bert(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        narrow, channels = sizes.bert_embedding_channels, sizes.bert_channels
        self.depth = sizes.bert_layers
        # ALBERT takes row 0 for padding, so the boundary token's row never learns.
        self.symbols = nn.Embedding(sizes.symbol_rows, narrow, padding_idx=0)
        self.positions = nn.Embedding(sizes.bert_positions, narrow)
        self.segments = nn.Embedding(2, narrow)
        self.embedding_norm = nn.LayerNorm(narrow, _EPSILON)
        self.input = Linear(narrow, channels)
        self.layer = BertLayer(channels, sizes.bert_feed_forward_channels, sizes.bert_heads)
        # Never run. It is kept so that a checkpoint goes back to the reference whole.
        self.pooler = Linear(channels, channels).requires_grad_(False)
        for table in (self.symbols, self.positions, self.segments):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens: Tensor, token_counts: Tensor) -> Tensor:
        """[batch, tokens] to [batch, tokens, bert channels]."""
        length, tokens = tokens.shape[1], padded(tokens, most=self.positions.num_embeddings)
        size = tokens.shape[1]
        visible = torch.arange(size, device=tokens.device) < token_counts[:, None]
        embedded = self.symbols(tokens) + self.segments.weight[0] + self.positions.weight[:size]
        with weights_ready(embedded, self.input, self.layer):
            hidden: Tensor = self.input(self.embedding_norm(embedded))
            joined = self.layer.joined()
            for _ in range(self.depth):
                hidden = self.layer(hidden, visible, *joined)
        return hidden[:, :length]
