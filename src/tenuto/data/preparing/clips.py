"""Writing a dataset's clips, beside any that its owner has put there."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from tenuto.audio.files import SUFFIXES, Samples, Sound, mixed_down, write_wav
from tenuto.audio.loudness import levelled
from tenuto.audio.measures import clipped_share, piled_share
from tenuto.busy_files import once_free
from tenuto.data.faults import CLIPPED_AUDIBLY, PILED_AUDIBLY
from tenuto.data.preparing import recordings
from tenuto.data.preparing.cuts import MIN_SECONDS, Span
from tenuto.data.preparing.journal import PlannedClip
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.files import make_folder
from tenuto.ownership import changes_nothing, drafting

_HIGHEST_RATE = 48_000
_FADE_SECONDS = 0.005


class ClipFolder:
    """No file in it is ever replaced. `reserved` are names that new clips may not take either."""

    def __init__(self, path: Path, settings: PrepareSettings, reserved: Collection[str]) -> None:
        self._path, self._settings = path, settings
        self._present = {_key(p.stem) for p in path.glob("*") if p.suffix.lower() in SUFFIXES}
        self._reserved = set(map(_key, reserved))

    def has_any(self, clips: Iterable[PlannedClip]) -> bool:
        return any(_key(clip.name) in self._present for clip in clips)

    def cut(self, source: Path, spans: Sequence[Span], first_number: int) -> list[PlannedClip]:
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", source.stem))[:40].strip("_")
        names = (f"{number:05}_{stem or 'clip'}" for number in count(first_number))
        times = [(span.start, span.end) for span in spans]
        excerpts, clips = recordings.excerpts(source, times, self._settings.channel), []
        with drafting(self._path.parent) as scratch:
            for span, (channels, rate) in zip(spans, excerpts, strict=True):
                sound = self._write(draft := scratch / "clip.wav", channels, rate)
                self._take(draft, name := next(n for n in names if self._is_free(n, draft)))
                doubts = {
                    "it is cut where there is no clear pause": span.is_forced,
                    "the recording is clipped": _is_clipped(sound),
                }
                found = tuple(doubt for doubt, holds in doubts.items() if holds)
                clips.append(PlannedClip(name=name, start=span.start, end=span.end, doubts=found))
        return clips

    def restore(self, source: Path, clips: Sequence[PlannedClip]) -> None:
        """All at the end, since a few missing clips would be taken as deleted on purpose."""
        times = [(clip.start, clip.end) for clip in clips]
        excerpts = recordings.excerpts(source, times, self._settings.channel)
        with drafting(self._path.parent) as scratch:
            for clip, (channels, rate) in zip(clips, excerpts, strict=True):
                self._write(scratch / f"{clip.name}.wav", channels, rate)
            for clip in clips:
                self._take(scratch / f"{clip.name}.wav", clip.name)

    def _is_free(self, name: str, draft: Path) -> bool:
        """A run that was stopped while cutting has left the very same clip."""
        is_taken = _key(name) in self._present or _key(name) in self._reserved
        return not is_taken or changes_nothing(draft, self._path / f"{name}.wav")

    def _take(self, draft: Path, name: str) -> None:
        once_free(draft.replace, make_folder(self._path) / f"{name}.wav")
        self._present.add(_key(name))

    def _write(self, path: Path, channels: Samples, rate: int) -> Sound:
        sound = Sound(channels, mixed_down(channels), float(np.abs(channels).max()), rate)
        new_rate = self._settings.sample_rate or min(rate, _HIGHEST_RATE)
        samples = _finished(sound.at_rate(new_rate), new_rate, self._settings.loudness)
        write_wav(path, samples, new_rate)
        return sound


def _key(name: str) -> str:
    """Windows and macOS ignore case and composition."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_clipped(sound: Sound) -> bool:
    is_flat = clipped_share(sound.channels, sound.peak) >= CLIPPED_AUDIBLY
    return is_flat or piled_share(sound.channels) >= PILED_AUDIBLY


def _finished(samples: Samples, sample_rate: int, loudness: float) -> Samples:
    """Levelled, without a click at either end, and with silence after a lone word."""
    samples = levelled(samples - samples.mean(), sample_rate, loudness)
    fade = np.linspace(
        0, 1, min(round(_FADE_SECONDS * sample_rate), len(samples)), dtype=np.float32
    )
    samples[: len(fade)] *= fade
    samples[-len(fade) :] *= fade[::-1]
    return np.pad(samples, (0, max(round(MIN_SECONDS * sample_rate) - len(samples), 0)))
