"""Steady tones behind speech, such as the hum of the mains or the whine of a fan."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tenuto.audio.files import Samples

# No voice holds its pitch to within 2 Hz for most of a clip, but a machine does.
_WINDOW_SECONDS, _FEWEST_WINDOWS, _MOST_WINDOWS = 0.5, 3, 40
_NEIGHBOURS, _PROMINENCE = 12, 6.0
_LOWEST_HZ, _MOST_TONES = 40, 24
# A tone is followed in blocks, and its height and phase may drift over about `_DRIFT_BLOCKS`.
_BLOCK_SECONDS, _DRIFT_BLOCKS = 0.02, 101


def steady_tones(samples: Samples, sample_rate: int) -> list[tuple[float, float]]:
    """The hertz and the power of each tone that lasts throughout [samples], the strongest first."""
    size = 2 * round(sample_rate * _WINDOW_SECONDS / 2)
    hop = max(size // 2, (len(samples) - size) // _MOST_WINDOWS)
    if len(samples) < size + (_FEWEST_WINDOWS - 1) * hop:
        return []
    window = np.hanning(size).astype(np.float32)
    spectra = np.fft.rfft(sliding_window_view(samples, size)[::hop] * window)
    powers = np.sort(np.abs(spectra) ** 2, axis=0) * (2 / window.sum() ** 2)
    lasting = powers[: (len(powers) + 1) // 2].mean(0) + 1e-20
    around = sliding_window_view(np.pad(lasting, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    peaks = np.flatnonzero(lasting[1:-1] > np.maximum(lasting[:-2], lasting[2:])) + 1
    peaks = peaks[peaks * sample_rate / size >= _LOWEST_HZ]
    # Few windows leave a rougher spectrum, with higher peaks by chance.
    prominence = _PROMINENCE * (1 + 16 / len(powers))
    peaks = peaks[lasting[peaks] > prominence * np.median(around[peaks], axis=1)]
    peaks = peaks[np.argsort(-lasting[peaks])][:_MOST_TONES]
    below, top, above = (np.log(lasting[peaks + side]) for side in (-1, 0, 1))
    offsets = (above - below) / (2 * (2 * top - below - above))
    heights = np.exp(top + (above - below) * offsets / 4)
    return list(zip(((peaks + offsets) * sample_rate / size).tolist(), heights.tolist(), strict=True))


def without_tones(samples: Samples, sample_rate: int, hertz: list[float]) -> Samples:
    """[samples] less a sinusoid near each of `hertz`.

    Each is fitted where the voice leaves it free. A notch would take the voice's harmonics too.
    """
    block = round(sample_rate * _BLOCK_SECONDS)
    times = np.arange(len(samples))
    centres = np.arange(0, len(samples), block)
    window = np.hanning(4 * block + 1)
    rest = samples.astype(np.float64)
    for tone in hertz:
        turn = 2j * np.pi * tone / sample_rate
        frames = sliding_window_view(np.pad(rest, 2 * block), len(window))[::block]
        kernel = window * np.exp(-turn * np.arange(-2 * block, 2 * block + 1)) / window.sum()
        heard = (frames @ kernel.real + 1j * (frames @ kernel.imag)) * np.exp(-turn * centres)
        height = np.interp(times, centres, _steady_part(heard))
        rest -= 2 * (height * np.exp(turn * times)).real
    return rest.astype(np.float32)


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


def _smoothed(values: NDArray[np.inexact], width: int) -> NDArray[np.inexact]:
    window = np.hanning(width + 2)[1:-1]
    return np.convolve(values, window / window.sum())[width // 2 :][: len(values)]
