"""Grouping and choosing clips, as every model's training does."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tenuto.data.corpus import Clip

# The name of a manifest's only speaker, where a voice needs one.
UNNAMED_SPEAKER = "default"


def speaker_of(clip: Clip) -> str:
    return clip.speaker or UNNAMED_SPEAKER


def by_speaker(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    """The speakers come in the order of their first clips."""
    groups = defaultdict(list)
    for clip in clips:
        groups[speaker_of(clip)].append(clip)
    return dict(groups)


def spread_over(clips: Sequence[Clip], frames: float) -> list[Clip]:
    """Clips from all over the data, up to the one that passes `frames`."""
    order = np.random.default_rng(0).permutation(len(clips))
    totals = np.cumsum([clips[index].frames for index in order])
    return [clips[index] for index in order[: np.searchsorted(totals, frames) + 1]]
