"""Loudness after ITU-R BS.1770."""

import numpy as np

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


def loudness(samples: Samples, sample_rate: int) -> float:
    """The gated loudness of [samples], in LUFS. Weighting by FFT serves every rate alike."""
    size = 1 << (len(samples) - 1).bit_length()
    hertz = np.minimum(np.fft.rfftfreq(size, 1 / sample_rate), 24_000)
    z = np.exp(2j * np.pi * hertz / 48_000)
    spectrum = np.fft.rfft(samples, size)
    for numerator, denominator in _K_WEIGHTING:
        spectrum = spectrum * np.polyval(numerator, z) / np.polyval(denominator, z)
    energy = np.cumsum(np.r_[0, np.fft.irfft(spectrum, size)[: len(samples)] ** 2])
    block = min(round(0.4 * sample_rate), len(samples))
    powers = (energy[block:] - energy[:-block])[:: max(block // 4, 1)] / block
    audible = powers[powers > 10 ** ((-70 - _OFFSET) / 10)]
    if not len(audible):
        return -70.0
    return float(_OFFSET + 10 * np.log10(audible[audible > audible.mean() / 10].mean()))


def levelled(samples: Samples, sample_rate: int, target: float) -> Samples:
    """[samples] at `target` LUFS, or as near as peaks of -1 dBFS allow. Only the gain changes."""
    gain = 10 ** ((target - loudness(samples, sample_rate)) / 20)
    peak = float(np.abs(samples).max())
    return samples * np.float32(min(gain, _HIGHEST_PEAK / peak) if peak else 1)
