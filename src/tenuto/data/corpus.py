"""From manifest rows to clips that a model can train on."""

import logging
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.noise import needs_cleaning
from tenuto.caching import digest
from tenuto.data.cache import CachedAudio, examine_and_cache, place_in_cache
from tenuto.data.manifest import read_listing
from tenuto.data.originals import original_of
from tenuto.data.problems import Problem
from tenuto.data.rules import ClipRules, Tokens
from tenuto.data.screening import Screening, screen
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError, listed
from tenuto.terminal import doing

logger = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT_FROM = 10
_MOST_HELD_OUT = 100


@dataclass(frozen=True, eq=False)
class Clip:
    """`tokens`: [tokens]. Clips compare by identity, so a repeated row is two clips.

    `sound` is a digest of the samples in its file, also where `audio` is a cleaned copy. One that
    `was_noisy` has lost its finest detail, whether or not it has been cleaned.
    """

    name: str
    text: str
    speaker: str | None
    tokens: NDArray[np.int32]
    audio: CachedAudio
    frames: int
    sound: str = ""
    was_noisy: bool = False


@dataclass(frozen=True)
class Corpus:
    """The usable `clips` in the manifest's order, their split, and what the checks found."""

    clips: list[Clip]
    training: list[Clip]
    validation: list[Clip]
    sample_rate: int
    problems: list[Problem]

    def fingerprint(self) -> str:
        """The same for the same clips, wherever their folder lies."""
        return digest(
            [(c.name, c.speaker, c.frames, digest(c.tokens.tolist())) for c in self.clips]
        )


def load_corpus(data: Path, settings: DataSettings, rules: ClipRules) -> Corpus:
    """Read and screen `data`. Unusable clips are left out, each by name."""
    listing = read_listing(data, settings, rules.language)
    ids: dict[int, NDArray[np.int32]] = {}

    def keep_ids(index: int, tokens: Tokens) -> None:
        ids[index] = np.array(tokens.ids, np.int32)

    examine = partial(
        examine_and_cache,
        sample_rate=rules.sample_rate,
        max_seconds=settings.max_seconds,
        denoise=settings.denoise,
    )
    with doing("Checking the clips"):
        screening = screen(listing, rules, settings, examine, keep_ids)
    _report(screening, settings.max_left_out)
    _report_noise([screening.measured[index].noise for index in screening.kept], settings.denoise)
    clips = []
    for index in screening.kept:
        entry, measured = listing.entries[index], screening.measured[index]
        audio = place_in_cache(entry.audio, measured, rules.sample_rate, settings.denoise)
        frames = audio.samples // rules.hop_size
        was_noisy = needs_cleaning(measured.noise) or bool(original_of(entry.audio))
        row = entry.name, entry.spoken, entry.speaker
        clips.append(Clip(*row, ids[index], audio, frames, measured.digest, was_noisy))
    minutes = screening.kept_seconds / 60
    logger.info("Data: %d clips, %.1f minutes at %d Hz", len(clips), minutes, rules.sample_rate)
    if listing.first_held_out is None:
        parts = split_clips(clips, settings.validation_clips)
        return Corpus(clips, *parts, rules.sample_rate, screening.problems)
    split = bisect_left(screening.kept, listing.first_held_out)
    if split in (0, len(clips)):
        which = "validation" if split else "training"
        raise InputError(f"{data}: no clip of the {which} list can be used. Correct them.")
    return Corpus(clips, clips[:split], clips[split:], rules.sample_rate, screening.problems)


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
        return list(clips), ranked[:_FEWEST_TO_HOLD_OUT_FROM]
    chosen = set(validation)
    return [clip for clip in clips if clip not in chosen], validation


def _report_noise(levels: Sequence[float], denoise: bool) -> None:
    if noisy := list(filter(needs_cleaning, levels)):
        logger.warning(
            "%d of %d clips are noisy: the noise is about %.0f dB below the speech, and %.0f dB in "
            "the worst. %s",
            *(len(noisy), len(levels), median(noisy), min(noisy)),
            "Training uses cleaned copies, and your files stay as they are."
            if denoise
            else "data.denoise is false, so the voice will learn the noise.",
        )


def _report(screening: Screening, allowed: float) -> None:
    warnings = [p for p in screening.problems if p.severity == "warning" and p.kind != "noisy"]
    for kind, count in Counter(problem.kind for problem in warnings).items():
        first = next(problem for problem in warnings if problem.kind == kind)
        more = f" `tenuto check` lists {count - 1} more like it." if count > 1 else ""
        logger.warning("%s%s", first, more)
    errors = [problem for problem in screening.problems if problem.severity == "error"]
    if not screening.kept or screening.lost_share > allowed:
        lost = sum(clips for clips, _ in screening.lost.values())
        share = math.ceil(screening.lost_share * 100) / 100
        way_out = f", or allow it with --set data.max_left_out={share}"
        raise InputError(
            f"{lost} of {lost + len(screening.kept)} clips cannot be used, "
            f"{screening.lost_share:.0%} of the audio. Correct them (`tenuto check` lists all)"
            f"{way_out if screening.kept else ''}.\n" + listed(list(map(str, errors)), 20, "\n")
        )
    for problem in errors:
        logger.warning("%s", replace(problem, message=f"left out {problem.message}"))
