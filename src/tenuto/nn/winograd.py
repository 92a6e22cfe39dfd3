"""A convolution of width 5 by Winograd's method: 8 products for 4 outputs, instead of 20.

Each tile of the input and each kernel is taken to the values of a polynomial at 8 points, where
convolving is multiplying. In fp32 the result is within about 2e-6 of a direct convolution's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.nn.products import linears

KERNEL = 5

_TILE = 4
_SPAN = _TILE + KERNEL - 1
# With infinity as the last. Points near 1 keep the rounding small.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


def _evaluation(coefficients: int) -> Tensor:
    rows = [[point**power for power in range(coefficients)] for point in _POINTS]
    return torch.tensor([*rows, [0] * (coefficients - 1) + [1]], dtype=torch.float64, device="cpu")


_OF_KERNEL = _evaluation(KERNEL)
_OF_INPUT = _evaluation(_SPAN).inverse().T.contiguous()
_TO_OUTPUT = _evaluation(_TILE).T.contiguous()


def convolve(hidden: Tensor, weight: Tensor) -> Tensor:
    """[batch, length, inputs] and [outputs, inputs, 5] to [batch, length, outputs], on a CPU."""
    (batch, length, inputs), outputs = hidden.shape, len(weight)
    tiles, margin = -(-length // _TILE), KERNEL // 2
    padded = F.pad(hidden, (0, 0, margin, tiles * _TILE - length + margin))
    quads = padded.reshape(batch, tiles + 1, _TILE, inputs)
    spans = torch.cat([quads[:, :-1], quads[:, 1:]], 2).flatten(0, 1)
    values = _each(_OF_INPUT, spans).transpose(0, 1)
    kernels = _each(_OF_KERNEL, weight.mT).transpose(0, 1)
    return _each(_TO_OUTPUT, linears(values, kernels)).view(batch, -1, outputs)[:, :length]


def _each(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.to(tiles).expand(len(tiles), -1, -1), tiles)
