"""The phase of a changing pitch."""

from torch import Tensor

# In these, any fp32 pitch from 8 Hz up is a whole number.
_TICKS_PER_HERTZ = 2**20


def turns_of(hertz: Tensor, sample_rate: int) -> Tensor:
    """How far each sample is through its period, from 0 to 1. Both are [batch, samples].

    Summed in fp32, the phase would drift over a sentence, and Apple's GPUs have no fp64.
    """
    period = sample_rate * _TICKS_PER_HERTZ
    ticks = (hertz.float() * _TICKS_PER_HERTZ).long().cumsum(1)
    return (ticks % period).float() / float(period)
