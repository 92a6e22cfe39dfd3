"""A monotonic rational-quadratic spline (Durkan et al., 2019) that is the identity outside."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 10
PARAMETERS = 3 * BINS - 1

_BOUND = 5.0
_SMALLEST = 1e-3


def _knots(logits: Tensor) -> Tensor:
    shares = _SMALLEST + (1 - _SMALLEST * BINS) * logits.softmax(3)
    inner = shares.cumsum(3)[..., :-1] * (2 * _BOUND) - _BOUND
    return F.pad(F.pad(inner, (1, 0), value=-_BOUND), (0, 1), value=_BOUND)


def spline(
    values: Tensor, width_logits: Tensor, height_logits: Tensor, raw_slopes: Tensor, undo: bool
) -> tuple[Tensor, Tensor]:
    """Map `values` [batch, tokens], and give the log-derivative of the map that was applied.

    The logits are [batch, tokens, BINS] and `raw_slopes` has one fewer. Every value goes through
    the same operations, so NaN passes on as NaN and no index can leave its range.
    """
    # Stacked, since each small operation costs a GPU as much as a large one.
    knots = _knots(torch.stack([width_logits, height_logits], 2))
    slopes = F.pad(_SMALLEST + F.softplus(raw_slopes), (1, 1), value=1.0)
    clamped = values.clamp(-_BOUND, _BOUND)
    inner_knots = knots[:, :, 1 if undo else 0, 1:-1]
    chosen = (clamped[..., None] >= inner_knots).long().sum(2, keepdim=True)
    both_ends = torch.stack([chosen, chosen + 1], 3).expand(-1, -1, 3, -1)
    ends = torch.cat([knots, slopes[:, :, None]], 2).gather(3, both_ends)
    left, right, bottom, top, left_slope, right_slope = ends.flatten(2).unbind(2)
    width, height = right - left, top - bottom
    secant = height / width
    two_secants = 2 * secant
    bend = left_slope + right_slope - two_secants
    if undo:
        rise = clamped - bottom
        quadratic = height * (secant - left_slope) + rise * bend
        linear = height * left_slope - rise * bend
        root = (linear.square() + 4 * quadratic * secant * rise).clamp(min=0).sqrt()
        along = two_secants * rise / (linear + root)
    else:
        along = (clamped - left) / width
    rest, along_squared = 1 - along, along.square()
    middle = along * rest
    divisor = secant + bend * middle
    blend = right_slope * along_squared + two_secants * middle + left_slope * rest.square()
    log_slope = (secant.square() * blend).log() - 2 * divisor.log()
    if undo:
        mapped, log_slope = left + along * width, -log_slope
    else:
        mapped = bottom + height * (secant * along_squared + left_slope * middle) / divisor
    inside = values.abs() <= _BOUND
    return torch.where(inside, mapped, values), torch.where(inside, log_slope, 0.0)
