"""Decoded audio and phonemes, computed once and kept under `TENUTO_CACHE`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import tenuto.text
from tenuto.audio.decoding import AudioError
from tenuto.audio.denoising import cleaned
from tenuto.audio.files import AudioTooLongError, Samples, Sound, read_sound, resampled_length
from tenuto.audio.measures import Measures, measure
from tenuto.audio.noise import needs_cleaning
from tenuto.caching import digest, recall, remembered, store, store_bytes
from tenuto.errors import InputError, listed
from tenuto.files import cache_folder, file_sha256
from tenuto.terminal import with_progress
from tenuto.text.legibility import UnreadableTextError

# Raise these when a change makes old entries wrong.
_CACHE_VERSION, _MEASURES_VERSION, _CLEANING_VERSION = 2, 6, 3
_SAMPLE_TYPE = np.dtype("<f4")


class RefusedTextsError(InputError):
    """`reasons` has each text that cannot be read."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(
            listed([f"{text[:60]!r}: {why}" for text, why in reasons.items()], 5, "\n")
        )
        self.reasons = reasons


@dataclass(frozen=True)
class CachedAudio:
    """Mono samples as raw little-endian float32, so a file's size gives its length."""

    path: Path
    samples: int
    source: Path
    is_cleaned: bool = False

    def read(self) -> Samples:
        """[samples]"""
        return np.fromfile(self.path, _SAMPLE_TYPE)


def examine(source: Path, max_seconds: float) -> tuple[Sound, Measures]:
    try:
        sound = read_sound(source, max_seconds)
    except AudioTooLongError as error:
        message = f"{error}. Cut it with `tenuto prepare`, or raise data.max_seconds."
        raise AudioError(message, error.kind, error.seconds) from error
    return sound, measure(sound)


def as_trained_on(sound: Sound, denoise: bool) -> Sound:
    """With its mix cleaned, if it needs that and `denoise` allows it."""
    samples = cleaned(sound.mono, sound.sample_rate) if denoise else None
    return sound if samples is None else replace(sound, mono=samples)


def cached_audio(
    source: Path, sample_rate: int, max_seconds: float, denoise: bool = True
) -> CachedAudio:
    measures = examine_and_cache(source, sample_rate, max_seconds, denoise)
    return place_in_cache(source, measures, sample_rate, denoise)


def place_in_cache(
    source: Path, measures: Measures, sample_rate: int, denoise: bool
) -> CachedAudio:
    """Where `examine_and_cache` keeps these samples. Copies of a file share the place."""
    key = digest(_CACHE_VERSION, measures.digest, measures.sample_rate, sample_rate)
    if is_cleaned := denoise and needs_cleaning(measures.noise):
        key = digest(key, _CLEANING_VERSION)
    length = resampled_length(measures.samples, measures.sample_rate, sample_rate)
    return CachedAudio(_place("audio", key, ".f32"), length, source, is_cleaned)


def examine_and_cache(
    source: Path, sample_rate: int, max_seconds: float, denoise: bool
) -> Measures:
    """The measures are those of the file, also where the cache gets a cleaned copy."""
    path = _place("measures", _key_of_file(source))
    # A crash of the machine can leave a file of the wrong size. It is then made again.
    if known := recall(path):
        measures = Measures(**known)
        audio = place_in_cache(source, measures, sample_rate, denoise)
        size = audio.path.stat().st_size if audio.path.exists() else None
        if size == audio.samples * _SAMPLE_TYPE.itemsize and measures.seconds <= max_seconds:
            return measures
    sound, measures = examine(source, max_seconds)
    audio = place_in_cache(source, measures, sample_rate, denoise)
    samples = as_trained_on(sound, audio.is_cleaned).at_rate(sample_rate).astype(_SAMPLE_TYPE)
    store_bytes(audio.path, samples.tobytes())
    store(path, asdict(measures))
    cached_sha256(source)  # Now, while the system still holds the file in memory.
    return measures


def cached_sha256(source: Path) -> str:
    path = _place("checksums", _key_of_file(source))
    return str(remembered(path, lambda: {"sha256": file_sha256(source)})["sha256"])


def _key_of_file(source: Path) -> str:
    status = source.stat()
    return digest(_MEASURES_VERSION, str(source.resolve()), status.st_size, status.st_mtime_ns)


def _place(kind: str, key: str, suffix: str = ".json") -> Path:
    return cache_folder(f"{kind}/{key[:2]}") / f"{key}{suffix}"


def cached_lines(texts: Sequence[str], convert: Callable[[str], str], *rules: object) -> list[str]:
    """`convert` of each text. `rules` must be JSON, and tell this conversion from any other."""

    def convert_all() -> dict[str, Any]:
        lines, refused = [], {}
        for text in with_progress(texts, len(texts), "Phonemising"):
            try:
                lines.append(convert(text))
            except UnreadableTextError as error:
                refused[text] = str(error)
        return {"lines": lines, "refused": refused}

    path = cache_folder("symbols") / f"{digest(_CACHE_VERSION, _reader(), rules, texts)}.json"
    found = remembered(path, convert_all)
    if found["refused"]:
        raise RefusedTextsError(found["refused"])
    return list(found["lines"])


@cache
def _reader() -> list[str]:
    """What turns text into phonemes. No entry outlives a change to any of it."""
    sources = sorted(Path(tenuto.text.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return [code.hexdigest(), version("piper-tts"), version("num2words")]
