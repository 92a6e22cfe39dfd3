"""Decoded audio and phonemes, computed once and kept under `TENUTO_CACHE`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tenuto.audio.files import AudioTooLongError, Samples, read_audio
from tenuto.files import cache_folder, read_json_object, replacing, write_text
from tenuto.terminal import with_progress
from tenuto.text.front_end import FrontEnd

# Raise this when a change makes old entries wrong.
_CACHE_VERSION = 2
_SAMPLE_TYPE = np.dtype("<f4")


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class CachedAudio:
    """Mono samples as raw little-endian float32, so a file's size gives its length."""

    path: Path
    samples: int

    def read(self) -> Samples:
        """[samples]"""
        return np.fromfile(self.path, _SAMPLE_TYPE)


def cached_audio(source: Path, sample_rate: int, max_seconds: float) -> CachedAudio:
    status = source.stat()
    key = digest(
        _CACHE_VERSION, str(source.resolve()), status.st_size, status.st_mtime_ns, sample_rate
    )
    path = cache_folder(f"audio/{key[:2]}") / f"{key}.f32"
    if not path.exists():
        samples = read_audio(source, sample_rate, max_seconds)
        with replacing(path) as scratch:
            samples.astype(_SAMPLE_TYPE).tofile(scratch)
    length = path.stat().st_size // _SAMPLE_TYPE.itemsize
    if length > max_seconds * sample_rate:
        raise AudioTooLongError(f"{length / sample_rate:.1f} s long")
    return CachedAudio(path, length)


def cached_symbols(texts: Sequence[str], front_end: FrontEnd) -> list[list[str]]:
    """The symbols of each text. They depend on the front end's rules, not on its ids."""
    rules = front_end.model_dump(exclude={"symbols", "blank", "start", "end"})
    key = digest(_CACHE_VERSION, version("piper-tts"), rules, texts)
    path = cache_folder("symbols") / f"{key}.json"
    if path.exists():
        joined = read_json_object(path)["symbols"]
    else:
        work = with_progress(texts, len(texts), "Phonemising")
        joined = ["\n".join(front_end.utterance(text)) for text in work]
        write_text(path, json.dumps({"symbols": joined}, ensure_ascii=False))
    # One object for each distinct symbol, or 100,000 clips would hold ten million strings.
    distinct: dict[str, str] = {}
    return [[distinct.setdefault(s, s) for s in line.split("\n") if s] for line in joined]
