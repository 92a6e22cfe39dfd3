"""Where each token is spoken, by broad classes of sound. It needs no training.

On a few hours of speech or less, an aligner from random weights learns no alignment by itself.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from tenuto.models.styletts2.symbols import BOUNDARY
from tenuto.nn.alignment import search_alignment
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import length_mask

# The mel bins of voicing, and of hiss.
_BANDS = (slice(4, 24), slice(56, 80))
# Each class's level in the two bands, in standard deviations about its clip's mean.
_VOWEL, _SILENCE = (0.8, 0.2), (-2.5, -2.5)
_CLASSES = {
    "mnŋɲɳɴlɫɭʎɹɻrɾwjɥ": (0.4, -0.5),
    "sʃzʒʂʐɕʑçʧʤʦʣ": (-0.9, 1.2),
    "ptkcqʈʔfθxχhɸ": (-1.0, -0.1),
    "bdɡgɟɖvðβɣʁ": (-0.3, -0.5),
    " ": (-0.2, -0.3),
    ",.;:!?—…": (-1.4, -1.3),
}
# How far from an even pace a token may stray: a share of the clip, and some tokens more.
_STRAY, _STRAY_TOKENS = 0.06, 3


def class_levels(symbols: Mapping[str, int], rows: int) -> Tensor:
    """[rows, 2]. What is in no class counts as a vowel, as marks of stress and length do."""
    levels = torch.tensor(_VOWEL, device="cpu").repeat(rows, 1)
    for members, level in _CLASSES.items():
        levels[[symbols[each] for each in members if each in symbols]] = levels.new_tensor(level)
    levels[BOUNDARY] = levels.new_tensor(_SILENCE)
    return levels


@torch.no_grad()
def rough_durations(
    mel: Tensor, frame_counts: Tensor, levels: Tensor, token_counts: Tensor
) -> Tensor:
    """`mel` [batch, bins, 2 x frames] and `levels` [batch, tokens, 2] to [batch, tokens]."""
    with in_fp32(mel):
        bands = torch.stack([mel[:, band].float().mean(1) for band in _BANDS], dim=1)
        bands = bands.unflatten(2, (-1, 2)).mean(3)
        inside = length_mask(frame_counts, bands.shape[2])
        # The margins are digital silence, which would swamp the statistics.
        floor = bands.masked_fill(inside == 0, torch.inf).amin(2, keepdim=True)
        sounding = inside * (bands > floor + 0.05)
        count = sounding.sum(2, keepdim=True).clamp(min=1)
        centred = bands - (bands * sounding).sum(2, keepdim=True) / count
        spread = ((centred.square() * sounding).sum(2, keepdim=True) / count).sqrt()
        heard = (centred / spread.clamp(min=1e-3)).clamp(min=_SILENCE[0]).transpose(1, 2)
        mismatch = (heard[:, :, None] - levels[:, None]).square().sum(3)
        time, place = (
            (torch.arange(size, device=mel.device) + 0.5) / counts[:, None]
            for size, counts in zip(mismatch.shape[1:], (frame_counts, token_counts), strict=True)
        )
        width = _STRAY + _STRAY_TOKENS / token_counts[:, None, None]
        stray = ((time[:, :, None] - place[:, None]) / width).square()
        return search_alignment(-(mismatch + stray), token_counts, frame_counts).unchecked_durations
