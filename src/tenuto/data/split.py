"""Holding clips out for validation."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tenuto.data.cache import digest
from tenuto.errors import InputError

if TYPE_CHECKING:
    from tenuto.data.corpus import Clip

logger = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT_FROM = 10
_MOST_HELD_OUT = 100


def split_clips(clips: Sequence[Clip], held_out: int | None) -> tuple[list[Clip], list[Clip]]:
    """Training and validation clips. The choice depends on names alone, not on order or seed.

    By default 5% are held out, at least 2 and at most 100. Under 10 clips none can be spared,
    and validation measures training clips. Every speaker keeps a clip to train on.
    """
    if held_out is None:
        few = len(clips) < _FEWEST_TO_HOLD_OUT_FROM
        wanted = 0 if few else min(max(round(len(clips) / 20), 2), _MOST_HELD_OUT)
    else:
        wanted = held_out
    ranked = sorted(clips, key=lambda clip: digest(clip.name))
    remaining = Counter(clip.speaker for clip in clips)
    # A file that is listed twice would be in both sets.
    listings = Counter(clip.audio.path for clip in clips)
    validation: list[Clip] = []
    for clip in ranked:
        if len(validation) == wanted:
            break
        if remaining[clip.speaker] > 1 and listings[clip.audio.path] == 1:
            remaining[clip.speaker] -= 1
            validation.append(clip)
    if held_out is not None and len(validation) < held_out:
        raise InputError(
            f"data.validation_clips: only {len(validation)} of {len(clips)} clips can be held out. "
            "Lower it."
        )
    if not validation:
        logger.warning("No clip is held out, so validation measures training clips.")
        return list(clips), ranked[:_FEWEST_TO_HOLD_OUT_FROM]
    chosen = set(validation)
    logger.info(
        "%d clips are held out for validation: they measure the voice, and do not train it",
        len(chosen),
    )
    return [clip for clip in clips if clip not in chosen], validation
