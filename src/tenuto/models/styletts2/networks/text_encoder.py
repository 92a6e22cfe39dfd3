"""What each phoneme gives the decoder."""

import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import SLOPE, BiLstm
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.models.styletts2.networks.shapes import convolved
from tenuto.nn.layers import ChannelNorm, normed_conv
from tenuto.nn.sequences import length_mask


class TextEncoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, layers = sizes.hidden_channels, range(sizes.layers)
        self.symbols = nn.Embedding(sizes.symbol_rows, channels)
        self.convs = nn.ModuleList(normed_conv(channels, channels, 5) for _ in layers)
        self.norms = nn.ModuleList(ChannelNorm(channels) for _ in layers)
        self.dropout = nn.Dropout(0.2)
        self.lstm = BiLstm(channels, channels)

    def forward(self, tokens: Tensor, token_counts: Tensor) -> Tensor:
        """[batch, tokens] to [batch, hidden channels, tokens], zero in the padding."""
        token_mask = length_mask(token_counts, tokens.shape[1])
        hidden = self.symbols(tokens).transpose(1, 2)
        with weights_ready(hidden, self.convs):
            for conv, norm in zip(self.convs, self.norms, strict=True):
                hidden = norm(convolved(conv, hidden * token_mask))
                hidden = self.dropout(F.leaky_relu(hidden, SLOPE))
        return self.lstm.read(hidden.transpose(1, 2), token_counts).transpose(1, 2)
