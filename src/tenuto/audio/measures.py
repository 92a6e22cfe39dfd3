"""What can be told of a clip without knowing its words."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.files import Samples, Sound
from tenuto.audio.noise import noise_level

_FRAME_SECONDS = 0.01
# Frames this far below the speech level are pauses.
_PAUSE_DECIBELS = 30
# No microphone is this far below the speech, so what is was added as padding.
_PADDING_DECIBELS = 70
# An edge is loud from here, in dB from the speech. LJSpeech, which is cut tightly, stays below -24.
LOUD_EDGE = -20
# The jump in dB that shows a cut. Among 232 real clips, first consonants reach 38, and ends 15.
_SUDDEN_START, _SUDDEN_END = 40, 20
# Heights are counted in steps of 1.5%, down from the peak.
_HEIGHT_STEP, _STEPS, _PILE_STEPS, _CROWDED = 0.015, 60, 4, 1.5
_LOWEST_PILE = float(np.exp(-_HEIGHT_STEP * _STEPS))
_SPECTRUM_FRAMES, _WINDOW = 32, np.blackman(256).astype(np.float32)
# A band this far below the strongest is empty. Speech keeps within it, even from a dull room.
_EMPTY_BAND = 10 ** (-70 / 10)


@dataclass(frozen=True, slots=True)
class Measures:
    """`level` is that of the speech, in dBFS. `floor`, `start` and `end` are in dB from it.

    Those three leave out any silence that the clip was padded with. `noise` is in dB below
    the speech.
    """

    samples: int
    sample_rate: int
    digest: str
    speech_seconds: float
    level: float
    floor: float
    start: float
    end: float
    clipped_share: float
    piled_share: float
    bandwidth: float
    noise: float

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
    recorded = np.flatnonzero(levels > level - _PADDING_DECIBELS)
    unpadded = np.sort(levels[recorded[0] : recorded[-1] + 1])
    return Measures(
        samples=len(mono),
        sample_rate=rate,
        digest=hashlib.sha1(np.ascontiguousarray(mono).data, usedforsecurity=False).hexdigest(),
        speech_seconds=int(np.count_nonzero(levels > level - _PAUSE_DECIBELS)) * size / rate,
        level=level,
        floor=float(unpadded[len(unpadded) // 50]) - level,
        start=_edge(mono, rate, level, _SUDDEN_START) - level,
        end=_edge(mono[::-1], rate, level, _SUDDEN_END) - level,
        clipped_share=clipped_share(sound.channels, sound.peak),
        piled_share=piled_share(sound.channels),
        bandwidth=_bandwidth(mono) * rate / 2,
        noise=noise_level(mono, rate),
    )


def _edge(samples: Samples, rate: int, level: float, sudden: float) -> float:
    """The dBFS of the first 10 ms, or of those after a jump from silence into the first sound."""
    size = min(round(rate * _FRAME_SECONDS), len(samples))
    outermost = float(frame_levels(samples[:size], size)[0])
    # From here on, time is counted in milliseconds.
    hop = max(rate // 1000, 1)
    frames = (samples[: len(samples) // hop * hop] - samples[:size].mean()).reshape(-1, hop)
    energy = np.r_[0, np.einsum("fs,fs->f", frames, frames).cumsum(dtype=np.float64)] / hop

    def decibels(start: NDArray[np.intp], length: int) -> NDArray[np.float64]:
        power = (energy[start + length] - energy[start]) / length
        return np.asarray(10 * np.log10(np.maximum(power, 1e-12)))

    loud = np.flatnonzero(decibels(np.arange(len(frames) - 22), 10) > level + LOUD_EDGE)
    if not len(loud) or loud[0] == 0:
        return outermost
    times = np.arange(max(loud[0], 10), loud[0] + 12)
    jumps = decibels(times, 2) - decibels(times - 10, 10)
    return float(decibels(times, 10)[jumps.argmax()]) if jumps.max() > sudden else outermost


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


def piled_share(channels: Samples) -> float:
    """The share of [samples, channels] that crowds at one height, with next to nothing above.

    That is what resampling or lossy coding leaves of clipping. Speech thins out towards its peak.
    """
    piled = 0
    for channel in channels.T:
        for side in (channel, -channel):
            if (top := side.max()) <= 0:
                continue
            depths = -np.log(side[side > top * _LOWEST_PILE] / top) / _HEIGHT_STEP
            counts = np.bincount(depths.astype(np.intp), minlength=_STEPS + 1)
            totals = np.r_[0, counts.cumsum()]
            at = np.arange(_STEPS - 4 * _PILE_STEPS)
            above, pile = totals[at], totals[at + _PILE_STEPS] - totals[at]
            below = (totals[at + 4 * _PILE_STEPS] - totals[at + _PILE_STEPS]) / 3
            is_pile = (pile > _CROWDED * below + 4 * np.sqrt(below + 4)) & (above < pile)
            piled += int((pile - below)[is_pile].max(initial=0))
    return piled / channels.size


def _bandwidth(samples: Samples) -> float:
    """The share of the spectrum, from its low end, that holds any sound."""
    frames = samples[: len(samples) // len(_WINDOW) * len(_WINDOW)].reshape(-1, len(_WINDOW))
    if not len(frames):
        return 1.0
    spectra = np.fft.rfft(frames[:: max(len(frames) // _SPECTRUM_FRAMES, 1)] * _WINDOW)
    power = (spectra.real**2 + spectra.imag**2).sum(axis=0)
    return float(np.flatnonzero(power >= power.max() * _EMPTY_BAND)[-1]) / (len(power) - 1)
