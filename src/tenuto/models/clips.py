"""Grouping and choosing clips, and finding them again from their batch."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenuto.data.corpus import Clip
from tenuto.engine import Recipe

logger = logging.getLogger(__name__)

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


def affordable(clips: Sequence[Clip], minutes: float | None, frame_rate: float) -> Sequence[Clip]:
    """Measuring many hours would take all of a short run. Every speaker keeps a clip."""
    if minutes is None:
        return clips
    frames = minutes * 60 * frame_rate
    chosen = {*spread_over(clips, frames), *{clip.speaker: clip for clip in clips}.values()}
    if len(chosen) < len(clips):
        logger.warning(
            "This run has time for %d of the %d clips, %.0f minutes of speech. To learn from all, "
            "start a new one with more minutes, or with a budget in steps.",
            *(len(chosen), len(clips), minutes),
        )
    return [clip for clip in clips if clip in chosen]


class Origin:
    """The `clips` of a batch, and its `counts`. No dataclass, so it stays whole on the host.

    `again` makes a batch of some of these clips, by their rows. Without it, none can be made.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        again: Callable[[Sequence[int]], Any] = lambda rows: None,
        **counts: float,
    ) -> None:
        self.clips, self.again, self.counts = clips, again, {"items": len(clips), **counts}


# For batches that have an `origin`, with `audio_seconds` among its counts.
SpeechRecipe = partial(
    Recipe,
    count=lambda batch: batch.origin.counts,
    logged_counts=["audio_seconds"],
    select=lambda batch, rows: batch.origin.again(rows),
    item_names=lambda batch: [clip.name for clip in batch.origin.clips],
)
