"""Convolutions by Winograd's method. At width 5, 4 outputs take 8 products instead of 20.

Each tile of the input and each kernel is taken to the values of a polynomial at a few points, where
convolving is multiplying. In fp32 the result is within about 2e-6 of a direct convolution's.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.nn.products import linear, suits_onednn

KERNEL = 5

_TILE = 4
# From here, a wasted tile between two clips costs less than copying the rows that tiles share.
_MANY_TILES = 32
# With infinity as the last. Points near 1 keep the rounding small.
_POINTS = (0, 1, -1, 2, -0.5, -2, 0.5)


class _Transforms:
    def __init__(self, kernel: int) -> None:
        self.points = _TILE + kernel - 1
        self.of_kernel = self._evaluation(kernel)
        self.of_input = self._evaluation(self.points).inverse().T.contiguous()
        self.to_output = self._evaluation(_TILE).T.contiguous()

    def _evaluation(self, terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in _POINTS[: self.points - 1]]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")


_WHOLE, _PIECE = _Transforms(KERNEL), _Transforms(_TILE)


def convolve(hidden: Tensor, weight: Tensor) -> Tensor:
    """[batch, length, inputs] and [outputs, inputs, 5] to [batch, length, outputs], on a CPU."""
    (batch, length, inputs), outputs = hidden.shape, len(weight)
    tiles, margin = -(-length // _TILE), KERNEL // 2
    padded = F.pad(hidden, (0, 0, margin, tiles * _TILE - length + margin))
    if tiles >= _MANY_TILES:
        values = _of_tiles(padded.flatten(0, 1), _WHOLE)
    else:
        quads = padded.reshape(batch, tiles + 1, _TILE, inputs)
        values = _each(_WHOLE.of_input, torch.cat([quads[:, :-1], quads[:, 1:]], 2).flatten(0, 1))
    products = _multiply(values, weight)
    return _each(_WHOLE.to_output, products).view(batch, -1, outputs)[:, :length]


def convolve_in_pieces(hidden: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """The same for a longer, odd kernel, cut into pieces of 4. Each takes 7 products for 16."""
    (batch, length, inputs), (outputs, _, kernel) = hidden.shape, weight.shape
    pieces, tiles = -(-kernel // _TILE), -(-length // (dilation * _TILE))
    rows, margin = (tiles + pieces) * _TILE, kernel // 2 * dilation
    # Each clip's every `dilation`-th position is an undilated sequence. All go end to end.
    padded = F.pad(hidden, (0, 0, margin, rows * dilation - length - margin))
    joined = padded.reshape(batch, rows, dilation, inputs).transpose(1, 2).reshape(-1, inputs)
    values = _of_tiles(joined, _PIECE)
    cut = F.pad(weight, (0, -kernel % _TILE)).reshape(outputs, -1, _TILE)
    kernels = (_PIECE.of_kernel.to(cut) @ cut.flatten(0, 1).T).view(-1, inputs, 1, pieces)
    image = values.view(batch * dilation, 1, tiles + pieces, -1).permute(0, 3, 1, 2)
    products = F.conv2d(image, kernels, groups=_PIECE.points).permute(0, 2, 3, 1)
    output = _each(_PIECE.to_output, products.reshape(-1, _PIECE.points, outputs))
    return output.view(batch, dilation, -1, outputs).transpose(1, 2).flatten(1, 2)[:, :length]


def _of_tiles(rows: Tensor, transforms: _Transforms) -> Tensor:
    """[rows, channels] to [rows / 4, points, channels]. The last tile is incomplete, and zero."""
    values: Tensor = _OfTiles.apply(rows, transforms.of_input)  # type: ignore[no-untyped-call]
    return values


class _OfTiles(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        context.matrix = matrix = matrix.to(rows)
        spans = rows.contiguous().unfold(0, len(matrix), _TILE).mT
        values = rows.new_empty(len(spans) + 1, *spans.shape[1:])
        values[-1] = 0
        torch.bmm(matrix.expand(len(spans), -1, -1), spans, out=values[:-1])
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient, back = gradient.contiguous(), F.pad(context.matrix, (0, 1)).T
        own, following = back[:_TILE], back[_TILE : 2 * _TILE]
        rows = _each(own, gradient)
        rows[-1] = 0
        rows[1:].baddbmm_(following.expand(len(rows) - 1, -1, -1), gradient[:-1])
        return rows.flatten(0, 1), None


def _multiply(values: Tensor, weight: Tensor) -> Tensor:
    """[tiles, points, inputs] to [tiles, points, outputs]."""
    kernels = _AtEachPoint.apply(weight)  # type: ignore[no-untyped-call]
    # The first way copies the tiles, and the second the kernels' gradient.
    if len(values) < len(weight) or suits_onednn(values[:, 0], weight[..., 0]):
        return torch.stack(list(map(linear, values.unbind(1), kernels.unbind())), 1)
    return torch.bmm(values.transpose(0, 1), kernels.mT).transpose(0, 1)


class _AtEachPoint(torch.autograd.Function):
    """The kernels as a dense [outputs, inputs] for each point. torch's own backward is slow."""

    @staticmethod
    def forward(context: Any, weight: Tensor) -> Tensor:
        kernels = _WHOLE.of_kernel.to(weight) @ weight.reshape(-1, KERNEL).T
        return kernels.view(-1, *weight.shape[:2])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient.flatten(1).T @ _WHOLE.of_kernel.to(gradient)).view(*gradient.shape[1:], -1)


def _each(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.to(tiles).expand(len(tiles), -1, -1), tiles)
