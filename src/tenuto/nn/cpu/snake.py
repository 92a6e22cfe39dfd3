"""An instance norm, a scale and shift, and Snake's x + sin²(ax) / a, as one operator on a CPU.

As torch's operators, they pass over the signal a dozen times, and take a third of a vocoder's time.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor
from torch.autograd.function import once_differentiable

from tenuto.nn.cpu.kernels import on_torchs_threads
from tenuto.nn.layers import is_being_traced

# A narrower signal does not repay the seconds that compiling takes at the first use.
_FEWEST_CHANNELS = 64
# Sums over this many rows stay exact enough in fp32, and are the same on any number of threads.
_ROWS_AT_ONCE = 256
_EPSILON = 1e-5
_PI, _ONE, _TWO = np.float32(math.pi), np.float32(1), np.float32(2)
# Taylor's series in the square of an angle of at most π / 2, from the highest power.
_SINE = tuple(np.float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(5, -1, -1))
_COSINE = tuple(np.float32((-1) ** n / math.factorial(2 * n)) for n in range(6, -1, -1))

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
# Fast arithmetic, but NaN and infinity must still come through for the guard to see.
_FAST = {"contract", "arcp", "nsz"}
_kernel: _Decorator = numba.njit(
    nogil=True, cache=True, parallel=True, fastmath=_FAST, error_model="numpy"
)
_inline: _Decorator = numba.njit(inline="always", fastmath=_FAST, error_model="numpy")


def _widened(value: Any) -> Any:
    """fp32 from an element. numba has no bf16, which therefore comes as its 16 bits."""


def _narrowed(value: Any, like: Any) -> Any:
    """An element of the array `like`, from fp32."""


def _widening(value: Any) -> Any:
    if value == numba.float32:
        return lambda value: value
    return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)


def _narrowing(value: Any, like: Any) -> Any:
    if like.dtype == numba.float32:
        return lambda value, like: value
    return lambda value, like: np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)


overload(_widened, strict=False)(_widening)
overload(_narrowed, strict=False)(_narrowing)


@_inline
def _sine_and_cosine(angle: Any) -> tuple[Any, Any]:
    """Both may have the wrong sign, which their squares and their product do not show."""
    near = angle - _PI * np.rint(angle / _PI)
    square, s, c = near * near, _SINE, _COSINE
    sine = ((((s[0] * square + s[1]) * square + s[2]) * square + s[3]) * square + s[4]) * square
    cosine = ((((c[0] * square + c[1]) * square + c[2]) * square + c[3]) * square + c[4]) * square
    return near * (sine + s[5]), (cosine + c[5]) * square + c[6]


@_kernel
def _moments(signal: Any, sums: Any) -> None:
    """About each piece's first row, so that a large mean does not swamp the variance."""
    for piece in numba.prange(len(sums)):
        rows = signal[piece * _ROWS_AT_ONCE : (piece + 1) * _ROWS_AT_ONCE]
        origin, first, second = sums[piece, 0], sums[piece, 1], sums[piece, 2]
        for at in range(len(origin)):
            origin[at] = _widened(rows[0, at])
        for row in range(len(rows)):
            for at in range(len(origin)):
                offset = _widened(rows[row, at]) - origin[at]
                first[at] += offset
                second[at] += offset * offset


@_kernel
def _forward(signal: Any, mean: Any, gain: Any, shift: Any, frequency: Any, output: Any) -> None:
    for row in numba.prange(len(signal)):
        for at in range(len(mean)):
            styled = (_widened(signal[row, at]) - mean[at]) * gain[at] + shift[at]
            sine, _ = _sine_and_cosine(styled * frequency[at])
            output[row, at] = _narrowed(styled + sine * sine / frequency[at], output)


@_kernel
def _back_through_snake(
    signal: Any, mean: Any, gain: Any, shift: Any, frequency: Any, above: Any, below: Any, sums: Any
) -> None:
    for piece in numba.prange(len(sums)):
        of_shift, of_gain, of_frequency = sums[piece, 0], sums[piece, 1], sums[piece, 2]
        start = piece * _ROWS_AT_ONCE
        for row in range(start, min(start + _ROWS_AT_ONCE, len(signal))):
            for at in range(len(mean)):
                centred, gradient = _widened(signal[row, at]) - mean[at], _widened(above[row, at])
                styled = centred * gain[at] + shift[at]
                sine, cosine = _sine_and_cosine(styled * frequency[at])
                slope = _TWO * sine * cosine
                through = gradient * (_ONE + slope)
                below[row, at] = _narrowed(through, below)
                of_shift[at] += through
                of_gain[at] += through * centred
                of_frequency[at] += gradient * (styled * slope - sine * sine / frequency[at])


@_kernel
def _back_through_norm(
    signal: Any, mean: Any, gain: Any, level: Any, tilt: Any, gradient: Any
) -> None:
    for row in numba.prange(len(signal)):
        for at in range(len(mean)):
            explained = level[at] + tilt[at] * (_widened(signal[row, at]) - mean[at])
            rest = gain[at] * (_widened(gradient[row, at]) - explained)
            gradient[row, at] = _narrowed(rest, gradient)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [
        (each.view(torch.uint16) if each.dtype == torch.bfloat16 else each).detach().numpy()
        for each in tensors
    ]


def _sums_for(rows: Tensor) -> Tensor:
    return torch.zeros(math.ceil(len(rows) / _ROWS_AT_ONCE), 3, rows.shape[1])


def _mean_and_precision(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of [length, channels]: each channel's mean, and the reciprocal of its standard deviation."""
    _moments(*_arrays(rows, sums := _sums_for(rows)))
    origin, first, second = sums.double().unbind(1)
    counts = (len(rows) - _ROWS_AT_ONCE * torch.arange(len(sums))).clamp(max=_ROWS_AT_ONCE)[:, None]
    mean = (counts * origin + first).sum(0) / len(rows)
    apart = origin - mean
    variance = (second + apart * (2 * first + counts * apart)).sum(0) / len(rows)
    return mean.float(), (variance + _EPSILON).rsqrt().float()


class _NormedSnake(torch.autograd.Function):
    """Of a contiguous [batch, length, channels]. The other inputs are in fp32."""

    @staticmethod
    def forward(
        context: Any, clips: Tensor, scale: Tensor, shift: Tensor, frequency: Tensor
    ) -> Tensor:
        output, mean, precision = map(torch.empty_like, (clips, scale, scale))
        with on_torchs_threads():
            for n, rows in enumerate(clips):
                mean[n], precision[n] = _mean_and_precision(rows)
                gain = scale[n] * precision[n]
                _forward(*_arrays(rows, mean[n], gain, shift[n], frequency, output[n]))
        context.save_for_backward(clips, mean, scale * precision, shift, frequency, precision)
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, above: Tensor) -> tuple[Tensor, ...]:
        clips, mean, gain, shift, frequency, precision = context.saved_tensors
        above, below, totals = above.contiguous(), torch.empty_like(clips), []
        with on_torchs_threads():
            for n, rows in enumerate(clips):
                normed, sums = (rows, mean[n], gain[n]), _sums_for(rows)
                _back_through_snake(
                    *_arrays(*normed, shift[n], frequency, above[n], below[n], sums)
                )
                totals.append(sums.sum(0))
                level, tilt, _ = totals[n] / len(rows)
                _back_through_norm(*_arrays(*normed, level, tilt * precision[n] ** 2, below[n]))
        of_shift, of_gain, of_frequency = torch.stack(totals, dim=1)
        return below, of_gain * precision, of_shift, of_frequency.sum(0) / frequency


def is_fused_for(signal: Tensor) -> bool:
    return (
        signal.is_cpu
        and not is_being_traced()
        and signal.dtype in (torch.float32, torch.bfloat16)
        and signal.shape[1] >= _FEWEST_CHANNELS
    )


def normed_snake(signal: Tensor, scale: Tensor, shift: Tensor, frequency: Tensor) -> Tensor:
    """[batch, channels, length], channels-last in memory, to the same.

    `scale` and `shift`: [batch, channels]. `frequency`: [channels].
    """
    inputs = (each.contiguous() for each in (signal.mT, scale.float(), shift.float(), frequency))
    output: Tensor = _NormedSnake.apply(*inputs)  # type: ignore[no-untyped-call]
    return output.mT
