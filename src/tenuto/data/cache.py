"""Decoded audio and phonemes, computed once and kept under `TENUTO_CACHE`."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

import tenuto.text
from tenuto.audio.decoding import AudioError
from tenuto.audio.files import AudioTooLongError, Samples, Sound, read_sound, resampled_length
from tenuto.audio.measures import Measures, measure
from tenuto.errors import InputError, listed
from tenuto.files import cache_folder, read_json_object, replacing
from tenuto.terminal import with_progress
from tenuto.text.legibility import UnreadableTextError

# Raise these when a change makes old entries wrong.
_CACHE_VERSION, _MEASURES_VERSION = 2, 4
_SAMPLE_TYPE = np.dtype("<f4")


class RefusedTextsError(InputError):
    """`reasons` has each text that cannot be read."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(
            listed([f"{text[:60]!r}: {why}" for text, why in reasons.items()], 5, "\n")
        )
        self.reasons = reasons


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class CachedAudio:
    """Mono samples as raw little-endian float32, so a file's size gives its length."""

    path: Path
    samples: int
    source: Path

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


def cached_audio(source: Path, sample_rate: int, max_seconds: float) -> CachedAudio:
    return place_in_cache(source, examine_and_cache(source, sample_rate, max_seconds), sample_rate)


def place_in_cache(source: Path, measures: Measures, sample_rate: int) -> CachedAudio:
    """Where `examine_and_cache` keeps these samples. Copies of a file share the place."""
    key = digest(_CACHE_VERSION, measures.digest, measures.sample_rate, sample_rate)
    length = resampled_length(measures.samples, measures.sample_rate, sample_rate)
    return CachedAudio(cache_folder(f"audio/{key[:2]}") / f"{key}.f32", length, source)


def examine_and_cache(source: Path, sample_rate: int, max_seconds: float) -> Measures:
    status = source.stat()
    key = digest(_MEASURES_VERSION, str(source.resolve()), status.st_size, status.st_mtime_ns)
    path = cache_folder(f"measures/{key[:2]}") / f"{key}.json"
    # A crash of the machine can leave a file of the wrong size. It is then made again.
    if is_stored(path):
        measures = Measures(**read_json_object(path))
        audio = place_in_cache(source, measures, sample_rate)
        size = audio.path.stat().st_size if audio.path.exists() else None
        if size == audio.samples * _SAMPLE_TYPE.itemsize and measures.seconds <= max_seconds:
            return measures
    sound, measures = examine(source, max_seconds)
    with _writing(place_in_cache(source, measures, sample_rate).path) as scratch:
        scratch.write_bytes(sound.at_rate(sample_rate).astype(_SAMPLE_TYPE).tobytes())
    store(path, asdict(measures))
    return measures


def cached_lines(texts: Sequence[str], convert: Callable[[str], str], *rules: object) -> list[str]:
    """`convert` of each text. `rules` must be JSON, and tell this conversion from any other."""
    path = cache_folder("symbols") / f"{digest(_CACHE_VERSION, _reader(), rules, texts)}.json"
    if not is_stored(path):
        lines, refused = [], {}
        for text in with_progress(texts, len(texts), "Phonemising"):
            try:
                lines.append(convert(text))
            except UnreadableTextError as error:
                refused[text] = str(error)
        store(path, {"lines": lines, "refused": refused})
    stored = json.loads(path.read_bytes())
    if stored["refused"]:
        raise RefusedTextsError(stored["refused"])
    return list(stored["lines"])


@cache
def _reader() -> list[str]:
    """What turns text into phonemes. No entry outlives a change to any of it."""
    sources = sorted(Path(tenuto.text.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return [code.hexdigest(), version("piper-tts"), version("num2words")]


def is_stored(path: Path) -> bool:
    # A crash of the machine can leave an empty file. It is then made again.
    return path.exists() and path.stat().st_size > 0


def store(path: Path, value: object) -> None:
    """Write a JSON file of the cache."""
    with _writing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        json.dump(value, file, ensure_ascii=False)


def store_bytes(path: Path, content: bytes) -> None:
    with _writing(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as scratch:
            yield scratch
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Free some space, or set TENUTO_CACHE."
        ) from error
