"""Steady tones behind speech, such as the hum of the mains or the whine of a fan."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tenuto.audio.files import Samples

_WINDOW_SECONDS, _NEIGHBOURS = 1.5, 20
_LOWEST_HZ, _MOST_TONES = 40, 24
# A tone is followed in blocks, and its height and phase may drift over about `_DRIFT_BLOCKS`.
_BLOCK_SECONDS, _DRIFT_BLOCKS = 0.02, 101


def steady_tones(room: Samples, sample_rate: int) -> list[float]:
    """The hertz of the tones in [samples] that have little speech, the strongest first."""
    size = min(round(sample_rate * _WINDOW_SECONDS), len(room))
    spectra = np.fft.rfft(sliding_window_view(room, size)[:: size // 4] * np.hanning(size))
    power, hertz = np.mean(np.abs(spectra) ** 2, axis=0), np.fft.rfftfreq(size, 1 / sample_rate)
    peaks = np.flatnonzero(power[1:-1] > np.maximum(power[:-2], power[2:])) + 1
    around = sliding_window_view(np.pad(power, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    # Few windows leave a rougher spectrum, with higher peaks by chance.
    is_high = power[peaks] > (3 + 20 / len(spectra)) * np.median(around[peaks], axis=1)
    peaks = peaks[is_high & (hertz[peaks] > _LOWEST_HZ)]
    return [float(hertz[peak]) for peak in peaks[np.argsort(-power[peaks])][:_MOST_TONES]]


def without_tones(samples: Samples, sample_rate: int, hertz: list[float]) -> Samples:
    """[samples] less a sinusoid near each of `hertz`.

    Each is fitted where the voice leaves it free. A notch would take the voice's harmonics too.
    """
    block = round(sample_rate * _BLOCK_SECONDS)
    rest = np.pad(samples, (0, -len(samples) % block)).reshape(-1, block)
    along, window = np.arange(block), np.hanning(4 * block + 1)[:-1]
    for tone in hertz:
        turn = 2j * np.pi * tone / sample_rate
        at_starts = np.exp(turn * block * np.arange(len(rest)))
        # Each quarter of the window meets one of the four blocks around a block's start.
        kernel = window * np.exp(-turn * np.arange(-2 * block, 2 * block)) / window.sum()
        quarters = np.ascontiguousarray(kernel.reshape(4, block).T, np.complex64)
        parts = np.pad((rest @ quarters.view(np.float32)).view(np.complex64), ((2, 1), (0, 0)))
        heard = np.sum([parts[at : at + len(rest), at] for at in range(4)], 0) / at_starts
        # Within a block, the height goes in a line to that of the next.
        heights = _steady_part(heard)
        lines = np.stack([heights, np.diff(heights, append=heights[-1])], 1) * at_starts[:, None]
        waves = np.exp(turn * along) * [np.ones(block), along / block]
        parts, waves = np.c_[lines.real, lines.imag], np.r_[waves.real, -waves.imag]
        rest -= 2 * parts.astype(np.float32) @ waves.astype(np.float32)
    return rest.ravel()[: len(samples)]


def _steady_part(heard: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """[blocks] to a slow mean of them, in which a block counts less the more else it holds."""
    blocks, steady = np.arange(len(heard)), np.zeros_like(heard)
    for _ in range(3):
        others = _smoothed(np.abs(heard - steady) ** 2, 7)
        weights = 1 / (others + np.quantile(others, 0.2) + 1e-20)
        # What is left of the error in frequency shows as a slow turning.
        turning = np.abs(np.fft.fft(heard * weights, 32 * len(heard)))
        speeds = np.fft.fftfreq(len(turning))
        speed = speeds[np.argmax(turning * (np.abs(speeds) < _BLOCK_SECONDS))]
        turned = np.exp(2j * np.pi * speed * blocks)
        total = _smoothed(heard / turned * weights, _DRIFT_BLOCKS)
        steady = turned * total / _smoothed(weights, _DRIFT_BLOCKS)
    return steady


def _smoothed(values: NDArray[Any], width: int) -> NDArray[Any]:
    window = np.hanning(width + 2)[1:-1]
    return np.convolve(values, window / window.sum())[width // 2 :][: len(values)]
