"""Writing a dataset's clips, beside any that its owner has put there."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from tenuto.audio.denoising import cleaned
from tenuto.audio.files import SUFFIXES, Samples, Sound, write_wav
from tenuto.audio.loudness import levelled
from tenuto.audio.measures import clipped_share, piled_share
from tenuto.busy_files import once_free
from tenuto.data.faults import CLIPPED_AUDIBLY, PILED_AUDIBLY
from tenuto.data.originals import ORIGINALS
from tenuto.data.preparing import recordings
from tenuto.data.preparing.aside import ASIDE
from tenuto.data.preparing.cuts import MIN_SECONDS, Span
from tenuto.data.preparing.journal import PlannedClip
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.threads import mapped_ahead, threads_for_audio
from tenuto.files import make_folder
from tenuto.ownership import changes_nothing, drafting
from tenuto.terminal import with_progress

_HIGHEST_RATE = 48_000
_FADE_SECONDS = 0.005


@dataclass(frozen=True)
class Draft:
    """A clip that is still to be cut. Its fields are those of a `PlannedClip`."""

    span: Span
    text: str | None = None
    words: tuple[int, int] | None = None
    doubts: tuple[str, ...] = ()
    aside: str | None = None


@dataclass(frozen=True)
class _Audio:
    recorded: Samples
    clean: Samples | None
    sample_rate: int
    is_clipped: bool

    def write(self, path: Path) -> None:
        """A clip that is cleaned has its original beside it."""
        if self.clean is not None:
            write_wav(path.with_suffix(".original"), self.recorded, self.sample_rate)
        write_wav(path, self.recorded if self.clean is None else self.clean, self.sample_rate)


class ClipFolders:
    """No file in them is ever replaced. `reserved` are names that new clips may not take either."""

    def __init__(self, out: Path, settings: PrepareSettings, reserved: Collection[str]) -> None:
        self._out, self._settings = out, settings
        self._present = _clips_in(out / "wavs")
        self._reserved = set(map(_key, reserved)) | _clips_in(out / ASIDE)

    def has_any(self, clips: Iterable[PlannedClip]) -> bool:
        return any(_key(clip.name) in self._present for clip in clips)

    def cut(self, source: Path, drafts: Sequence[Draft], first_number: int) -> list[PlannedClip]:
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", source.stem))[:40].strip("_")
        names = (f"{number:05}_{stem or 'clip'}" for number in count(first_number))
        made, clips = self._made(source, [draft.span for draft in drafts]), []
        with drafting(self._out) as scratch:
            for draft, audio in zip(drafts, made, strict=True):
                audio.write(file := scratch / "clip.wav")
                folder = ASIDE if draft.aside else "wavs"
                self._take(
                    file, folder, name := next(n for n in names if self._is_free(n, file, folder))
                )
                doubts = {
                    "it is cut where there is no clear pause": draft.span.is_forced,
                    "the recording is clipped": audio.is_clipped,
                }
                clips.append(
                    PlannedClip(
                        name=name,
                        start=draft.span.start,
                        end=draft.span.end,
                        doubts=(
                            *draft.doubts,
                            *(doubt for doubt, holds in doubts.items() if holds),
                        ),
                        text=draft.text,
                        words=draft.words,
                        aside=draft.aside,
                    )
                )
        return clips

    def restore(self, source: Path, clips: Sequence[PlannedClip]) -> None:
        """All at the end, since a few missing clips would be taken as deleted on purpose."""
        made = self._made(source, [Span(clip.start, clip.end) for clip in clips])
        with drafting(self._out) as scratch:
            for clip, audio in zip(clips, made, strict=True):
                audio.write(scratch / f"{clip.name}.wav")
            for clip in clips:
                self._take(scratch / f"{clip.name}.wav", "wavs", clip.name)

    def _is_free(self, name: str, file: Path, folder: str) -> bool:
        """A run that was stopped while cutting has left the very same clip."""
        is_taken = _key(name) in self._present or _key(name) in self._reserved
        return not is_taken or changes_nothing(file, self._out / folder / f"{name}.wav")

    def _take(self, file: Path, folder: str, name: str) -> None:
        original, kept = file.with_suffix(".original"), self._out / ORIGINALS / f"{name}.wav"
        if original.exists() and not kept.exists():
            once_free(original.replace, make_folder(kept.parent) / kept.name)
        original.unlink(missing_ok=True)
        once_free(file.replace, make_folder(self._out / folder) / f"{name}.wav")
        (self._reserved if folder == ASIDE else self._present).add(_key(name))

    def _made(self, source: Path, spans: Sequence[Span]) -> Iterator[_Audio]:
        sounds = recordings.sounds(source, spans, self._settings.channel)
        made = mapped_ahead(self._audio_of, sounds, threads := threads_for_audio(), threads)
        return with_progress(made, len(spans), f"Cutting {source.name}")

    def _audio_of(self, sound: Sound) -> _Audio:
        settings = self._settings
        rate = settings.sample_rate or min(sound.sample_rate, _HIGHEST_RATE)
        recorded = _finished(samples := sound.at_rate(rate), rate, settings.loudness)
        clean = cleaned(samples, rate) if settings.denoise else None
        clean = None if clean is None else _finished(clean, rate, settings.loudness)
        return _Audio(recorded, clean, rate, _is_clipped(sound))


def _clips_in(folder: Path) -> set[str]:
    return {_key(path.stem) for path in folder.glob("*") if path.suffix.lower() in SUFFIXES}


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
