"""What can be told of a clip without knowing its words."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tenuto.audio.files import Samples, Sound

_FRAME_SECONDS = 0.01
# Frames this far below the speech level are pauses.
_PAUSE_DECIBELS = 30
_SPECTRUM_FRAMES, _WINDOW = 32, np.blackman(256).astype(np.float32)
# A band this far below the strongest is empty. Speech keeps within it, even from a dull room.
_EMPTY_BAND = 10 ** (-70 / 10)


@dataclass(frozen=True, slots=True)
class Measures:
    """`level` is that of the speech, in dBFS. `floor`, `start` and `end` are in dB from it."""

    samples: int
    sample_rate: int
    digest: str
    speech_seconds: float
    level: float
    floor: float
    start: float
    end: float
    clipped_share: float
    bandwidth: float

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate


def measure(sound: Sound) -> Measures:
    mono, rate = sound.mono, sound.sample_rate
    size = min(round(rate * _FRAME_SECONDS), len(mono))
    levels = frame_levels(mono, size)
    ordered = np.sort(levels)
    # A word in a long silence still sets the level: it is never far below the loudest frame.
    level = float(max(ordered[len(ordered) * 9 // 10], ordered[-1] - 15))
    return Measures(
        samples=len(mono),
        sample_rate=rate,
        digest=hashlib.sha1(np.ascontiguousarray(mono).data, usedforsecurity=False).hexdigest(),
        speech_seconds=int(np.count_nonzero(levels > level - _PAUSE_DECIBELS)) * size / rate,
        level=level,
        floor=float(ordered[len(ordered) // 50]) - level,
        start=float(levels[0]) - level,
        end=float(frame_levels(mono[-size:], size)[0]) - level,
        clipped_share=clipped_share(sound.channels, sound.peak),
        bandwidth=_bandwidth(mono) * rate / 2,
    )


def frame_levels(samples: Samples, size: int) -> Samples:
    """[samples] -> [samples // size], in dBFS, without any offset from zero."""
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    power = np.einsum("fs,fs->f", frames, frames) / size - (np.einsum("fs->f", frames) / size) ** 2
    levels: Samples = 10 * np.log10(np.maximum(power, np.float32(1e-12)))
    return levels


def clipped_share(channels: Samples, peak: float) -> float:
    """The share of [samples, channels] at full scale, or flat at a lower peak."""
    if peak >= 0.999:
        return np.count_nonzero(np.abs(channels) >= 0.999) / channels.size
    flat, width = channels.ravel(), channels.shape[1]
    high = np.flatnonzero(np.abs(flat[: -2 * width]) >= 0.98 * peak)
    level = (flat[high] == flat[high + width]) & (flat[high] == flat[high + 2 * width])
    return np.count_nonzero(level) / channels.size


def _bandwidth(samples: Samples) -> float:
    """The share of the spectrum, from its low end, that holds any sound."""
    frames = samples[: len(samples) // len(_WINDOW) * len(_WINDOW)].reshape(-1, len(_WINDOW))
    if not len(frames):
        return 1.0
    spectra = np.fft.rfft(frames[:: max(len(frames) // _SPECTRUM_FRAMES, 1)] * _WINDOW)
    power = (spectra.real**2 + spectra.imag**2).sum(axis=0)
    return float(np.flatnonzero(power >= power.max() * _EMPTY_BAND)[-1]) / (len(power) - 1)
