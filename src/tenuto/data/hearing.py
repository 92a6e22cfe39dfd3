"""Transcripts that are kept, so that no clip has to be heard twice."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from tenuto.audio.files import Samples
from tenuto.caching import digest, recall, remembered
from tenuto.files import cache_folder
from tenuto.listening.whisper import Heard, Whisper

# Clips of like length share a batch, so this many batches are sorted together.
_BATCHES_AT_ONCE = 2


def hear(clips: Iterable[Samples], whisper: Whisper) -> Iterator[Heard]:
    """In order. Each clip is [samples] at 16 kHz, and only a few are held at a time."""
    held: list[Samples] = []
    for clip in clips:
        held.append(clip)
        if len(held) == _BATCHES_AT_ONCE * whisper.batch_size:
            yield from _heard(held, whisper)
            held = []
    yield from _heard(held, whisper)


def _heard(clips: list[Samples], whisper: Whisper) -> list[Heard]:
    places = [_place(clip, whisper) for clip in clips]
    known = {at: entry for at, place in enumerate(places) if (entry := recall(place))}
    new = [at for at in range(len(clips)) if at not in known]
    for at, heard in zip(new, whisper.transcribe([clips[at] for at in new]), strict=True):
        known[at] = remembered(places[at], asdict(heard).copy)
    return [Heard(**known[at]) for at in range(len(clips))]


def _place(clip: Samples, whisper: Whisper) -> Path:
    key = digest(sha256(clip.tobytes()).hexdigest(), whisper.identity)
    return cache_folder(f"heard/{key[:2]}") / f"{key}.json"
