"""A convolution of width 5 by Winograd's method: 8 products for 4 outputs, instead of 20.

Each tile of the input and each kernel is taken to the values of a polynomial at 8 points, where
convolving is multiplying. In fp32 the result is within about 2e-6 of a direct convolution's.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.nn.products import linear, suits_onednn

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
    products = _multiply(_each(_OF_INPUT, spans), weight)
    return _each(_TO_OUTPUT, products).view(batch, -1, outputs)[:, :length]


def _multiply(values: Tensor, weight: Tensor) -> Tensor:
    """[tiles, points, inputs] to [tiles, points, outputs]."""
    if suits_onednn(values[:, 0], weight[..., 0]):
        return torch.stack(list(map(linear, values.unbind(1), _AtEachPoint.apply(weight))), 1)
    values, kernels = values.transpose(0, 1), _each(_OF_KERNEL, weight.mT).transpose(0, 1)
    # One side must be transposed in memory, so let that be the smaller.
    if values.shape[1] > values.shape[2] // 2:
        return torch.bmm(values, kernels.mT).transpose(0, 1)
    return torch.bmm(kernels, values.mT).permute(2, 0, 1).contiguous()


class _AtEachPoint(torch.autograd.Function):
    """The kernels as a dense [outputs, inputs] for each point. torch's own backward is slow."""

    @staticmethod
    def forward(context: Any, weight: Tensor) -> tuple[Tensor, ...]:
        kernels = _OF_KERNEL.to(weight) @ weight.reshape(-1, KERNEL).T
        return kernels.view(_SPAN, *weight.shape[:2]).unbind()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _each(_OF_KERNEL.T, torch.stack(gradients, 1)).mT


def _each(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.to(tiles).expand(len(tiles), -1, -1), tiles)
