"""Equal randomness on both sides of a comparison. Both environments import this."""

import random
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch


@contextmanager
def noise_by_shape():
    """Each draw depends on its shape alone, so the order of the draws does not matter."""

    def seeded(draw):
        def replacement(*shape, **_):
            shape = tuple(shape[0]) if isinstance(shape[0], list | tuple) else shape
            return draw(shape, generator=torch.Generator().manual_seed(int(sum(shape))))

        return replacement

    randn, rand = seeded(torch.randn), seeded(torch.rand)
    with patch.multiple(torch, randn=randn, rand=rand, randn_like=lambda like: randn(like.shape)):
        yield


def in_float64():
    """Keeps both sides from casting down.

    Gradients are compared in float64. In fp32, rounding alone puts an activation on the other
    side of a ReLU, or a value on another part of a steep spline, and moves a gradient by 1e-3.
    """
    return patch.object(torch.Tensor, "float", torch.Tensor.double)


def stir(model):
    """Move the layers that start at zero or one, which would hide mistakes. Dropout is off."""
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.data += 0.03 * torch.randn_like(weight)
    return model.eval()


@contextmanager
def choices_at(fraction):
    """Each choice on the host falls at this fraction of its range, and dropout drops nothing."""

    def pick(low, high=None):
        low, high = (0, low) if high is None else (low, high)
        return low + int((high - low) * fraction)

    with (
        patch.multiple(random, random=lambda: fraction, randrange=pick),
        patch.object(random, "randint", lambda low, high: pick(low, high + 1)),
        patch.multiple(np.random, rand=lambda: fraction, randint=pick),
        patch.object(torch.nn.functional, "dropout", lambda values, *_, **__: values.clone()),
    ):
        yield


@contextmanager
def half_turns_alike():
    """iSTFTNet reads its source's phase. In a mirrored frame, rounding picks pi or -pi for it."""
    angle = torch.angle

    def settled(values):
        return angle(values).where(angle(values) > 1e-3 - torch.pi, torch.pi)

    with patch.object(torch, "angle", settled), patch.object(torch.Tensor, "angle", settled):
        yield
