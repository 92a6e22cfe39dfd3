"""From manifest rows to clips that a model can train on."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.files import AudioTooLongError
from tenuto.data.cache import CachedAudio, cached_audio, digest
from tenuto.data.manifest import Entry, read_manifest, refuse
from tenuto.data.rules import ClipRules
from tenuto.data.settings import DataSettings
from tenuto.data.split import split_clips
from tenuto.errors import InputError
from tenuto.terminal import with_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Clip:
    """`tokens`: [tokens]. Clips compare by identity, so a repeated row is two clips."""

    name: str
    text: str
    speaker: str | None
    tokens: NDArray[np.int32]
    audio: CachedAudio
    frames: int


@dataclass(frozen=True)
class Corpus:
    """The usable `clips` in the manifest's order, and their split."""

    clips: list[Clip]
    training: list[Clip]
    validation: list[Clip]

    def fingerprint(self) -> str:
        """The same for the same clips, wherever their folder lies."""
        return digest(
            [(c.name, c.speaker, c.frames, digest(c.tokens.tolist())) for c in self.clips]
        )


def load_corpus(data: Path, settings: DataSettings, rules: ClipRules) -> Corpus:
    """Read and screen `data`. Unusable clips are left out, each by name."""
    entries = read_manifest(data, settings.columns, settings.audio_root)
    held_out = []
    if settings.validation:
        held_out = read_manifest(Path(settings.validation), settings.columns, settings.audio_root)
    first_held_out, entries = len(entries), entries + held_out
    decoded_all = _decode_all(entries, rules.sample_rate, settings.max_seconds)
    clips, validation, problems, left_out = [], [], [], []
    rows = zip(entries, rules.tokenise(entries), decoded_all, strict=True)
    for index, (entry, tokens, decoded) in enumerate(rows):
        if isinstance(decoded, AudioTooLongError):
            left_out.append((entry, f"{decoded}. Split it, or raise data.max_seconds"))
        elif isinstance(decoded, InputError):
            problems.append(f"{entry.place}: {decoded}")
        elif isinstance(tokens, str):
            left_out.append((entry, tokens))
        elif reason := rules.objection(len(tokens.ids), decoded.samples):
            left_out.append((entry, reason))
        else:
            ids, frames = np.array(tokens.ids, np.int32), decoded.samples // rules.hop_size
            clips.append(Clip(entry.name, entry.spoken, entry.speaker, ids, decoded, frames))
            if index >= first_held_out:
                validation.append(clips[-1])
    refuse(problems)
    _report_left_out(left_out, len(entries), settings.max_left_out)
    minutes = sum(clip.audio.samples for clip in clips) / rules.sample_rate / 60
    logger.info("Data: %d clips, %.1f minutes at %d Hz", len(clips), minutes, rules.sample_rate)
    if validation:
        return Corpus(clips, clips[: -len(validation)], validation)
    return Corpus(clips, *split_clips(clips, settings.validation_clips))


def _decode_all(
    entries: Sequence[Entry], sample_rate: int, max_seconds: float
) -> list[CachedAudio | InputError]:
    def decode(entry: Entry) -> CachedAudio | InputError:
        try:
            return cached_audio(entry.audio, sample_rate, max_seconds)
        except InputError as error:
            return error

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        return list(with_progress(pool.map(decode, entries), len(entries), "Reading audio"))
    finally:
        pool.shutdown(cancel_futures=True)


def _report_left_out(left_out: Sequence[tuple[Entry, str]], total: int, allowed: float) -> None:
    lines = [
        f"{entry.place}: left out {entry.name}: {reason.rstrip('.')}." for entry, reason in left_out
    ]
    if len(lines) == total or len(lines) > allowed * total:
        refuse(
            [
                f"{len(lines)} of {total} clips cannot be used. Correct them, or raise "
                "data.max_left_out to train on the rest.",
                *lines,
            ]
        )
    for line in lines:
        logger.warning("%s", line)
