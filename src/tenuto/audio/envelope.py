"""The spectral envelope of speech, free of its pitch, after CheapTrick (Morise, 2015)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_PERIODS = 3
_POWER_FLOOR = 1e-10
# How much of the contrast that smoothing takes is given back.
_RECOVERY = 0.3
# Below this the cosines are about evenly spaced in hertz, and above it in octaves.
_WARP_HZ = 1500


def log_envelope(samples: Tensor, hertz: Tensor, sample_rate: int, hop: int, size: int) -> Tensor:
    """[samples] and an unbroken pitch [frames] to log amplitudes [frames, size // 2 + 1].

    A signal of unit variance and a flat spectrum, noise or pulses, has an envelope of 0.
    """
    frames = F.pad(samples, ((size - hop) // 2, size)).unfold(0, size, hop)[: len(hertz)]
    turns = hertz.clamp(min=_PERIODS * sample_rate / size)[:, None] / sample_rate
    along = ((torch.arange(size) - size / 2) * turns / _PERIODS).clamp(-0.5, 0.5)
    window = F.normalize((math.pi * along).cos().square())
    frames = frames * window
    frames = frames - window * frames.sum(1, keepdim=True) / window.sum(1, keepdim=True)
    power = torch.view_as_real(torch.fft.rfft(frames)).square().sum(2).double()

    # Nothing is known of the envelope below the first harmonic, so that stretch is mirrored.
    bins, first = torch.arange(size // 2 + 1), turns * size
    mirrored = power.gather(1, (first - bins).round().long().clamp(min=0))
    power = _averaged(power + mirrored * (bins < first), first / 3)

    periods = torch.minimum(torch.arange(size), size - torch.arange(size)) * turns
    lifter = periods.sinc() * (1 + _RECOVERY * (1 - (2 * math.pi * periods).cos()))
    cepstrum = torch.fft.irfft((power.clamp(min=0) + _POWER_FLOOR).log().float())
    envelope: Tensor = torch.fft.rfft(cepstrum * lifter).real / 2
    return envelope


def _averaged(power: Tensor, reach: Tensor) -> Tensor:
    """The mean of [frames, bins] within `reach` [frames, 1] bins, which may be fractional."""
    margin = math.ceil(float(reach.max())) + 2
    running = F.pad(power, (margin, margin), mode="reflect").cumsum(1)

    def total_below(position: Tensor) -> Tensor:
        whole = position.long()
        low, high = running.gather(1, whole), running.gather(1, whole + 1)
        return low + (high - low) * (position - whole)

    centres = torch.arange(power.shape[1]) + margin - 0.5
    return (total_below(centres + reach) - total_below(centres - reach)) / (2 * reach)


def cosines(count: int, sample_rate: int, size: int) -> Tensor:
    """[count, size // 2 + 1]: the envelopes that the coefficients of a warped cepstrum weigh."""
    return (math.pi * torch.arange(count)[:, None] * _warped(sample_rate, size)).cos()


def cepstral_analysis(count: int, sample_rate: int, size: int) -> Tensor:
    """[size // 2 + 1, count]: from a log envelope to the nearest weights of `cosines`."""
    weights = torch.gradient(_warped(sample_rate, size))[0].sqrt()
    inverse: Tensor = torch.linalg.pinv(cosines(count, sample_rate, size) * weights)
    return weights[:, None] * inverse


def _warped(sample_rate: int, size: int) -> Tensor:
    warped = torch.linspace(0, sample_rate / 2 / _WARP_HZ, size // 2 + 1).log1p()
    return warped / warped[-1]
