"""Kokoro's voice packs as weights that can learn."""

import torch
from torch import Tensor, nn

# The acoustic offset fades in between these numbers of symbols. A single word is mostly silence,
# which the decoder's norms raise, and an offset from sentences turns that into an extra syllable.
_A_WORD, _A_PHRASE = 7, 16


class Packs(nn.Module):
    """For each speaker, the pack that it began from, and an offset for each half of its style.

    The rows share the offsets. So they keep the differences that the stock voices have between a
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
        return self._styles(speakers, row_for(token_counts))

    def whole(self) -> Tensor:
        """[speakers, rows, 2 x style channels]"""
        speakers, rows = (torch.arange(n, device=self.start.device) for n in self.start.shape[:2])
        return torch.cat(self._styles(speakers[:, None], rows), dim=2).detach()

    def _styles(self, speakers: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        acoustic, prosodic = self.start[speakers, rows].chunk(2, dim=-1)
        share = ((rows + 1 - _A_WORD) / (_A_PHRASE - _A_WORD)).clamp(0, 1)[..., None]
        return acoustic + share * self.acoustic[speakers], prosodic + self.prosodic[speakers]


def row_for(token_counts: Tensor) -> Tensor:
    """Row n - 1 suits n symbols, which lie between two boundary tokens."""
    return token_counts - 3
