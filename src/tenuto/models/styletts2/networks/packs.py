"""Kokoro's voice packs as weights that can learn."""

import torch
from torch import Tensor, nn


class Packs(nn.Module):
    """For each speaker, the pack that it began from, and an offset for each half of its style.

    All rows share the offsets. So they keep the differences that the stock voices have between a
    word and a paragraph, which no dataset of sentences could teach.
    """

    start: Tensor

    def __init__(self, speakers: int, rows: int, style_channels: int) -> None:
        super().__init__()
        self.register_buffer("start", torch.zeros(speakers, rows, 2 * style_channels))
        self.acoustic = nn.Parameter(torch.zeros(speakers, style_channels))
        self.prosodic = nn.Parameter(torch.zeros(speakers, style_channels))

    def forward(self, speakers: Tensor, token_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Both [batch] to the acoustic and the prosodic styles, each [batch, style channels]."""
        acoustic, prosodic = self.start[speakers, row_for(token_counts)].chunk(2, dim=1)
        return acoustic + self.acoustic[speakers], prosodic + self.prosodic[speakers]

    def whole(self) -> Tensor:
        """[speakers, rows, 2 x style channels]"""
        return (self.start + torch.cat([self.acoustic, self.prosodic], dim=1)[:, None]).detach()


def row_for(token_counts: Tensor) -> Tensor:
    """Row n - 1 suits n symbols, which lie between two boundary tokens."""
    return token_counts - 3
