"""Reading and writing audio files."""

import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tenuto.errors import InputError
from tenuto.files import make_folder, replacing

Samples = NDArray[np.float32]

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")

# A WAV file written to a pipe declares a size of about 2 or 4 GB, and is whole all the same.
_SMALLEST_PLACEHOLDER = 0x7F00_0000
_LOUDEST = 8


class AudioTooLongError(InputError):
    """A file is longer than its reader allows. None of it was decoded."""


def read_audio(path: Path, sample_rate: int, max_seconds: float) -> Samples:
    """[samples]: the mean of the file's channels, at `sample_rate`."""
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            file_rate = file.samplerate
            if file.frames > max_seconds * file_rate:
                raise AudioTooLongError(f"{file.frames / file_rate:.1f} s long")
            cut = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
            channels = file.read(dtype="float32", always_2d=True)
    except (OSError, soundfile.SoundFileError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        raise InputError(
            f"{path} cannot be decoded ({reason}). Save it again as WAV, FLAC, MP3 or OGG."
        ) from error
    if not np.isfinite(channels).all():
        raise InputError(f"{path} holds NaN or infinite samples. Export it again.")
    if cut and int(cut[2]) < int(cut[1]) < _SMALLEST_PLACEHOLDER:
        raise InputError(f"{path} is cut off before its end. Copy or export it again.")
    peak = np.abs(channels).max(initial=0)
    if not 0 < peak <= _LOUDEST:
        problem = f"has samples of {peak:g}, where 1 is full scale" if peak else "is silent"
        raise InputError(f"{path} {problem}. Export it again.")
    mono: Samples = channels.mean(axis=1)
    if np.abs(mono).max() < 0.05 * peak:
        raise InputError(f"{path} has channels that cancel out. Save one of them as mono.")
    return mono if file_rate == sample_rate else soxr.resample(mono, file_rate, sample_rate)


def write_wav(path: Path, samples: Samples, sample_rate: int) -> None:
    """Write [samples] as 16-bit PCM."""
    make_folder(path.parent)
    try:
        with replacing(path) as scratch, scratch.open("wb") as stream:
            soundfile.write(stream, samples.clip(-1, 1), sample_rate, "PCM_16", format="WAV")
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Choose another place."
        ) from error
