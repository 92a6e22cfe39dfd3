"""Loudness after ITU-R BS.1770."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenuto.audio.files import Samples

# The standard's two filters at 48 kHz, as numerator and denominator: a shelf, and a high-pass.
_K_WEIGHTING = (
    (
        (1.53512485958697, -2.69169618940638, 1.19839281085285),
        (1.0, -1.69065929318241, 0.73248077421585),
    ),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)
_OFFSET = -0.691
_HIGHEST_PEAK = 10 ** (-1 / 20)
# In samples: about a tenth of a second.
_FRAME = 2048
# In seconds: how much of a text's start sets its loudness.
_OPENING = 20
# In decibels. Sound that is further from the rest is a breath or a fault, and no sentence.
_MOST_GAIN = 12


@lru_cache(4)
def _weights(size: int, sample_rate: int) -> NDArray[np.complex128]:
    hertz = np.minimum(np.fft.rfftfreq(size, 1 / sample_rate), 24_000)
    z = np.exp(2j * np.pi * hertz / 48_000)
    shelf, high_pass = (np.polyval(top, z) / np.polyval(bottom, z) for top, bottom in _K_WEIGHTING)
    return np.asarray(shelf * high_pass)


@cache
def _power_weights(sample_rate: int) -> Samples:
    """From the squares of a frame's spectrum to its weighted mean power."""
    return np.asarray(2 * np.abs(_weights(_FRAME, sample_rate)) ** 2 / _FRAME**2, np.float32)


def loudness(samples: Samples, sample_rate: int) -> float:
    """The gated loudness of [samples], in LUFS. Weighting by FFT serves every rate alike."""
    size = 1 << (len(samples) - 1).bit_length()
    spectrum = np.fft.rfft(samples, size) * _weights(size, sample_rate)
    energy = np.cumsum(np.r_[0, np.fft.irfft(spectrum, size)[: len(samples)] ** 2])
    block = min(round(0.4 * sample_rate), len(samples))
    powers = (energy[block:] - energy[:-block])[:: max(block // 4, 1)] / block
    return _gated(powers)


def _quick_loudness(samples: Samples, sample_rate: int) -> float:
    """As `loudness`, from short frames, for a listener who is waiting."""
    spectra = np.fft.rfft(np.pad(samples, (0, -len(samples) % _FRAME)).reshape(-1, _FRAME))
    powers = ((spectra.real**2 + spectra.imag**2) * _power_weights(sample_rate)).sum(1)
    count = min(round(0.4 * sample_rate / _FRAME), len(powers))
    return _gated(np.convolve(powers, np.full(count, 1 / count), "valid"))


def _gated(powers: NDArray[np.floating[Any]]) -> float:
    audible = powers[powers > 10 ** ((-70 - _OFFSET) / 10)]
    if not len(audible):
        return -70.0
    return float(_OFFSET + 10 * np.log10(audible[audible > audible.mean() / 10].mean()))


def levelled(samples: Samples, sample_rate: int, target: float) -> Samples:
    """[samples] at `target` LUFS, or as near as peaks of -1 dBFS allow. Only the gain changes."""
    gain = 10 ** ((target - loudness(samples, sample_rate)) / 20)
    peak = float(np.abs(samples).max())
    return samples * np.float32(min(gain, _HIGHEST_PEAK / peak) if peak else 1)


def towards(samples: Samples, sample_rate: int, target: float) -> Samples:
    """As `levelled` for one sentence of many, but a peak that is already high may stay so."""
    if not (peak := float(np.abs(samples).max(initial=0))):
        return samples
    gain = 10 ** (min(target - _quick_loudness(samples, sample_rate), _MOST_GAIN) / 20)
    return samples * np.float32(min(gain, max(_HIGHEST_PEAK / peak, 1)))


def evened(sentences: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """Each of [samples] as loud as the first ones are together. One alone stays as it is."""
    rest, opening, length = iter(sentences), [], 0
    while length < _OPENING * sample_rate and (sentence := next(rest, None)) is not None:
        opening.append(sentence)
        length += len(sentence)
    if heard := [each for each in opening if each.any()]:
        levels = [_quick_loudness(each, sample_rate) for each in heard]
        target = levels[0] + np.average(np.subtract(levels, levels[0]), weights=[*map(len, heard)])
    for sentence in chain(opening, rest):
        yield towards(sentence, sample_rate, float(target)) if heard else sentence
