"""Sounds and pictures, packed into the page."""

import base64
import filecmp
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import PIL.Image
import soundfile
import soxr

from tenuto.audio.files import Samples
from tenuto.errors import InputError
from tenuto.files import refusing
from tenuto.quality.recordings import Recording

_MOST_STEPS, _MOST_SOUNDS, _MOST_PICTURES = 6, 4, 8
_LONGEST_SECONDS = 20
_MP3_RATE = 24_000
_PICTURE_SIZE = (640, 200)


@dataclass(frozen=True)
class Take:
    """One speaker or checkpoint. Both are data URIs."""

    label: str
    sound: str
    spectrogram: str | None


@dataclass
class Sample:
    name: str
    text: str | None
    takes: list[Take] = field(default_factory=list)


class Gallery:
    """`labels` names the steps that must be shown. Others are added, evenly spread.

    Those up to `unchanged_until`, and those that sound as the step before, add nothing.
    """

    def __init__(
        self, run: Path, labels: dict[int, str], last_step: int, unchanged_until: int
    ) -> None:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in run.glob("samples/step-*"))
        # Later ones were left by steps that a rollback took back.
        found = {int(name[1]): run / "samples" / name[0] for name in names if name}
        steps = sorted(step for step in found if step <= last_step)
        new = [
            step
            for before, step in zip([None, *steps], steps, strict=False)
            if before is None or (step > unchanged_until and _differ(found[before], found[step]))
        ]
        chosen = {step for step in labels if step in steps} | set(new[-1:])
        others = [step for step in new if step not in chosen]
        count = min(len(others), _MOST_STEPS - len(chosen))
        chosen |= {others[(2 * n + 1) * len(others) // (2 * count)] for n in range(count)}
        self._folders = {labels.get(step, f"Step {step:,}"): found[step] for step in sorted(chosen)}

    def samples(self, recordings: Sequence[Recording]) -> list[Sample]:
        folders = self._folders.values()
        names = sorted({file.stem for folder in folders for file in folder.glob("*.wav")})
        # Speech from text says more than a reconstruction does.
        names = [name for name in names if name.startswith("speech-")] or names
        return [self._sample(name, recordings) for name in names[:_MOST_SOUNDS]]

    def pictures(self) -> list[tuple[str, str]]:
        """(caption, data URI) of the alignments and other pictures, first and last."""
        labels = list(self._folders)
        return [
            (f"{label}: {file.stem.replace('-', ' ')}", _picture(file))
            for label in dict.fromkeys([*labels[:1], *labels[-1:]])
            for file in sorted(self._folders[label].glob("*.png"))[:_MOST_PICTURES]
            if not file.name.startswith("spectrogram-")
        ]

    def _sample(self, name: str, recordings: Sequence[Recording]) -> Sample:
        kind, _, number = name.rpartition("-")
        real = next((each for each in recordings if str(each.shown) == number), None)
        sample = Sample(name.replace("-", " "), real.text if real else None)
        if real:
            pictures = (f / f"spectrogram-{number}-recording.png" for f in self._folders.values())
            picture = next((_picture(path) for path in pictures if path.is_file()), None)
            sample.takes.append(Take("The speaker", _mp3(real.samples, real.sample_rate), picture))
        for label, folder in self._folders.items():
            if (file := folder / f"{name}.wav").is_file():
                path = folder / f"spectrogram-{number}-{kind}.png"
                sample.takes.append(
                    Take(label, _sound(file), _picture(path) if path.is_file() else None)
                )
        return sample


def _differ(first: Path, second: Path) -> bool:
    names = [file.name for file in second.glob("speech-*.wav")]
    return not names or filecmp.cmpfiles(first, second, names, shallow=False)[0] != names


def _sound(path: Path) -> str:
    try:
        with soundfile.SoundFile(path) as file:
            samples = file.read(_LONGEST_SECONDS * file.samplerate, "float32", always_2d=True)
            return _mp3(samples.mean(axis=1), file.samplerate)
    except soundfile.SoundFileError as error:
        raise InputError(f"{path}: cannot be read ({error}). Remove it.") from error


def _mp3(samples: Samples, sample_rate: int) -> str:
    """The one compressed format that every browser plays."""
    resampled = soxr.resample(samples[: _LONGEST_SECONDS * sample_rate], sample_rate, _MP3_RATE)
    packed = io.BytesIO()
    padded = np.pad(resampled.clip(-1, 1), (0, _MP3_RATE // 10))
    soundfile.write(packed, padded, _MP3_RATE, format="MP3", compression_level=0.3)
    return _data_uri("audio/mpeg", packed)


def _picture(path: Path) -> str:
    packed = io.BytesIO()
    with refusing(path, "cannot be read", "Remove it."), PIL.Image.open(path) as picture:
        picture.convert("RGB").resize(_PICTURE_SIZE).save(packed, "JPEG", quality=80)
    return _data_uri("image/jpeg", packed)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
