"""A monotonic rational-quadratic spline (Durkan et al., 2019) that is the identity outside."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 10
PARAMETERS = 3 * BINS - 1

_BOUND = 5.0
_SMALLEST = 1e-3


def _knots(logits: Tensor) -> Tensor:
    shares = _SMALLEST + (1 - _SMALLEST * BINS) * logits.softmax(2)
    inner = shares.cumsum(2)[..., :-1] * (2 * _BOUND) - _BOUND
    return F.pad(F.pad(inner, (1, 0), value=-_BOUND), (0, 1), value=_BOUND)


def spline(
    values: Tensor, width_logits: Tensor, height_logits: Tensor, raw_slopes: Tensor, undo: bool
) -> tuple[Tensor, Tensor]:
    """Map `values` [batch, tokens], and give the log-derivative of the map that was applied.

    The logits are [batch, tokens, BINS] and `raw_slopes` has one fewer. Every value goes through
    the same operations, so NaN passes on as NaN and no index can leave its range.
    """
    inputs, outputs = _knots(width_logits), _knots(height_logits)
    slopes = F.pad(_SMALLEST + F.softplus(raw_slopes), (1, 1), value=1.0)
    clamped = values.clamp(-_BOUND, _BOUND)
    inner_knots = (outputs if undo else inputs)[..., 1:-1]
    chosen = (clamped[..., None] >= inner_knots).long().sum(2, keepdim=True)

    def ends(knots: Tensor) -> tuple[Tensor, Tensor]:
        return knots.gather(2, chosen)[..., 0], knots.gather(2, chosen + 1)[..., 0]

    (left, right), (bottom, top), (left_slope, right_slope) = map(ends, (inputs, outputs, slopes))
    width, height = right - left, top - bottom
    secant = height / width
    bend = left_slope + right_slope - 2 * secant
    if undo:
        rise = clamped - bottom
        quadratic = height * (secant - left_slope) + rise * bend
        linear = height * left_slope - rise * bend
        root = (linear.square() + 4 * quadratic * secant * rise).clamp(min=0).sqrt()
        along = 2 * secant * rise / (linear + root)
    else:
        along = (clamped - left) / width
    middle = along * (1 - along)
    divisor = secant + bend * middle
    blend = right_slope * along.square() + 2 * secant * middle + left_slope * (1 - along).square()
    log_slope = (secant.square() * blend).log() - 2 * divisor.log()
    if undo:
        mapped, log_slope = left + along * width, -log_slope
    else:
        mapped = bottom + height * (secant * along.square() + left_slope * middle) / divisor
    inside = values.abs() <= _BOUND
    return torch.where(inside, mapped, values), torch.where(inside, log_slope, 0.0)
