"""Equal randomness on both sides of a comparison. Both environments import this."""

from contextlib import contextmanager
from unittest.mock import patch

import torch


@contextmanager
def noise_by_shape():
    """Each draw depends on its shape alone, so the order of the draws does not matter."""

    def seeded(draw):
        def replacement(*shape, **_):
            shape = tuple(shape[0]) if isinstance(shape[0], list | tuple) else shape
            return draw(shape, generator=torch.Generator().manual_seed(sum(shape)))

        return replacement

    randn, rand = seeded(torch.randn), seeded(torch.rand)
    with patch.multiple(torch, randn=randn, rand=rand, randn_like=lambda like: randn(like.shape)):
        yield


def stir(model):
    """Move the layers that start at zero or one, which would hide mistakes. Dropout is off.

    Three times as much drives the duration splines to their slope floor, where fp32 rounding
    alone moves either side's gradient by 1e-4.
    """
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.data += 0.01 * torch.randn_like(weight)
    return model.eval()
