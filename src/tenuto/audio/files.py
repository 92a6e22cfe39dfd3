"""Reading and writing audio files."""

import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr

from tenuto.audio.decoding import AudioError, open_audio
from tenuto.audio.decoding import Samples as Samples
from tenuto.busy_files import is_busy
from tenuto.errors import InputError
from tenuto.files import make_folder, replacing

# The best first, for a name that has no suffix.
SUFFIXES = (
    *(".wav", ".flac", ".aiff", ".aif", ".caf", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".mp3"),
    *(".aac", ".wma", ".amr", ".3gp", ".webm", ".mp4", ".mov", ".mkv"),
)

_LOUDEST = 8
_MOST_WAV_BYTES = 2**32 - 64
# A channel that correlates so with the loudest is wired backwards. One 30 dB below it is unused.
_OPPOSED, _UNUSED = -0.2, 1e-3


class AudioTooLongError(AudioError):
    """A file is longer than its reader allows."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"{seconds:.1f} s long", "length", seconds)


@dataclass(frozen=True)
class Sound:
    """A file's [samples, channels], their mix [samples], and their largest magnitude."""

    channels: Samples
    mono: Samples
    peak: float
    sample_rate: int

    def at_rate(self, sample_rate: int) -> Samples:
        """[samples], as many as `resampled_length` says."""
        if sample_rate == self.sample_rate:
            return self.mono
        length = resampled_length(len(self.mono), self.sample_rate, sample_rate)
        resampled = soxr.resample(self.mono, self.sample_rate, sample_rate)[:length]
        return np.pad(resampled, (0, length - len(resampled)))


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    return (samples * new_rate + rate // 2) // rate


def read_sound(path: Path, max_seconds: float) -> Sound:
    """Raises `AudioError` for a file that no model could use."""
    blocks, samples = [], 0
    with open_audio(path) as stream:
        rate = stream.sample_rate
        if stream.seconds and stream.seconds > max_seconds:
            raise AudioTooLongError(stream.seconds)
        for block in stream.blocks:
            samples += len(block)
            if samples <= max_seconds * rate:
                blocks.append(block)
    seconds = samples / rate
    if seconds > max_seconds:
        raise AudioTooLongError(seconds)
    if not samples:
        raise AudioError(f"{path} holds no samples. Export it again.")
    channels = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    peak = float(max(channels.max(), -channels.min()))
    if not peak:
        raise AudioError(f"{path} is silent. Export it again.", "silent", seconds)
    if peak > _LOUDEST:
        message = f"{path} has samples of {peak:g}, where 1 is full scale. Export it again."
        raise AudioError(message, seconds=seconds)
    return Sound(channels, mixed_down(channels), peak, rate)


def mixed_down(channels: Samples) -> Samples:
    """[samples, channels] -> [samples], their mean, but no channel cancels or dilutes another."""
    count = channels.shape[1]
    if count == 1:
        return channels[:, 0]
    # NumPy's own mean is slow over so short an axis.
    centred = channels - np.einsum("sc->c", channels) / np.float32(max(len(channels), 1))
    products = (centred.T @ centred).astype(np.float64)
    powers = products.diagonal()
    loudest = powers.argmax()
    is_inverted = products[loudest] < _OPPOSED * np.sqrt(powers * powers[loudest])
    in_use = np.count_nonzero(powers >= _UNUSED * powers[loudest])
    weights = (np.where(is_inverted, -1, 1) / in_use).astype(np.float32)
    mono: Samples = np.einsum("sc,c->s", channels, weights)
    return mono


def read_audio(path: Path, sample_rate: int, max_seconds: float) -> Samples:
    """[samples]: the mix of the file's channels, at `sample_rate`."""
    return read_sound(path, max_seconds).at_rate(sample_rate)


def write_wav(path: Path, samples: Samples, sample_rate: int) -> None:
    """Write [samples] as 16-bit PCM."""
    write_wav_in_pieces(path, [samples], sample_rate)


def write_wav_in_pieces(path: Path, pieces: Iterable[Samples], sample_rate: int) -> None:
    """As `write_wav`, holding one piece at a time. `path` changes only once all are written."""
    with writing(path) as file, wave.open(file, "wb") as wav:
        wav.setparams((1, 2, sample_rate, 0, "NONE", ""))
        for piece in pieces:
            if not np.isfinite(piece).all():
                raise InputError(f"{path}: not written, since the sound has NaN or infinity.")
            if 2 * (wav.tell() + len(piece)) > _MOST_WAV_BYTES:
                raise InputError(f"{path}: WAV holds only 4 GB. End the name in .flac or .mp3.")
            wav.writeframes(as_pcm(piece))


def as_pcm(samples: Samples) -> bytes:
    """[samples] in 16 bits, little-endian."""
    # Through 32 bits, as libsndfile rounds. Its own callbacks would swallow a Ctrl-C.
    wide = np.rint(samples.astype(np.float64) * 2**31).clip(-(2**31), 2**31 - 1)
    return (wide.astype(np.int32) >> 16).astype("<i2").tobytes()


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is whole."""
    make_folder(path.parent)
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            yield file
    except OSError as error:
        fix = "Close the program that has it open" if is_busy(error) else "Free some space"
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). {fix}, or choose another place."
        ) from error
