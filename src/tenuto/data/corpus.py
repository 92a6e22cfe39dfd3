"""From manifest rows to clips that a model can train on."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.files import AudioTooLongError
from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.cache import CachedAudio, cached_audio, cached_symbols, digest
from tenuto.data.manifest import Entry, refuse
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tenuto.terminal import with_progress
from tenuto.text.front_end import FrontEnd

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
    """The usable clips, and the front end extended by the `new_symbols` that their texts need."""

    clips: list[Clip]
    front_end: FrontEnd
    new_symbols: list[str]

    def fingerprint(self) -> str:
        """The same for the same clips, wherever their folder lies."""
        return digest(
            [(c.name, c.speaker, c.frames, digest(c.tokens.tolist())) for c in self.clips]
        )


def load_corpus(
    entries: Sequence[Entry], front_end: FrontEnd, audio: AudioFormat, settings: DataSettings
) -> Corpus:
    """Damaged files are refused. Clips that cannot be aligned are left out, each by name."""
    texts = [entry.text if entry.token_ids is None else "" for entry in entries]
    spoken = cached_symbols(texts, front_end)
    new_symbols = front_end.unknown(symbol for symbols in spoken for symbol in symbols)
    front_end = front_end.extended(new_symbols)
    known_ids = front_end.used_ids()
    clips, problems, left_out = [], [], []
    for entry, symbols, decoded in zip(
        entries, spoken, _decode_all(entries, audio.sample_rate, settings.max_seconds), strict=True
    ):
        tokens = entry.token_ids or front_end.encode(symbols)
        if strange := set(tokens) - known_ids:
            problems.append(f"{entry.place}: the voice has no token id {min(strange)}. Correct it.")
        elif isinstance(decoded, AudioTooLongError):
            left_out.append((entry, f"{decoded}. Split it, or raise data.max_seconds"))
        elif isinstance(decoded, InputError):
            problems.append(f"{entry.place}: {decoded}")
        elif entry.token_ids is None and not any(symbol.isalnum() for symbol in symbols):
            left_out.append((entry, "its text has nothing to speak. Write what is said"))
        elif (frames := decoded.samples // audio.hop_size) < len(tokens):
            reason = f"{len(tokens)} tokens cannot be aligned with {frames} frames"
            left_out.append((entry, f"{reason}. Check that the text belongs to this audio"))
        else:
            ids = np.array(tokens, np.int32)
            clips.append(Clip(entry.name, entry.text, entry.speaker, ids, decoded, frames))
    refuse(problems)
    _report_left_out(left_out, len(entries), settings.max_left_out)
    minutes = sum(clip.audio.samples for clip in clips) / audio.sample_rate / 60
    logger.info("Data: %d clips, %.1f minutes at %d Hz", len(clips), minutes, audio.sample_rate)
    return Corpus(clips, front_end, new_symbols)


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
    lines = [f"{entry.place}: left out {entry.name}: {reason}." for entry, reason in left_out]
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
