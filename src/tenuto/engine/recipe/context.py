"""What a loss function sees of one micro-batch, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tenuto.errors import RecipeError


@dataclass(frozen=True)
class Loss:
    """A scalar mean over one micro-batch, and what it is a mean of.

    `per` names one of the recipe's counts. Where only the forward pass can tell the count, give
    `count` instead. The objective is the sum of `weight * value`; logs show `value` unweighted,
    so a weight of 0 makes a plain metric.
    """

    value: Tensor
    weight: float = 1.0
    per: str = "items"
    count: float | None = None


Losses = Mapping[str, Loss | Tensor]
Flags = dict[str, Tensor]


class Context:
    """The `batch` on the device, the number of finished `step`s, and shared values by name."""

    def __init__(self, batch: Any, step: int, values: Mapping[str, Any] | None = None) -> None:
        self.batch = batch
        self.step = step
        self.flags: Flags = {}
        self._values = values or {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise RecipeError(f"{name!r} is not declared here. Add it to `uses` or `reads`.")
        return self._values[name]

    def flag(self, reason: str, raised: Tensor) -> None:
        """Skip the update, and log `reason`, if any element of `raised` is true.

        The tensor stays on its device, so this costs no synchronisation.
        """
        merge_flags(self.flags, {reason: raised.any()})


def merge_flags(flags: Flags, others: Flags) -> None:
    for reason, raised in others.items():
        flags[reason] = flags[reason] | raised if reason in flags else raised


def counted(
    losses: Losses, counts: Mapping[str, float], user: str
) -> dict[str, tuple[Loss, float]]:
    """Each loss with the number of things that it is a mean of."""
    if not isinstance(losses, Mapping):
        raise RecipeError(f"{user} must return named losses, such as {{'mse': value}}.")
    result = {}
    for name, given in losses.items():
        loss = given if isinstance(given, Loss) else Loss(given)
        if not isinstance(loss.value, Tensor) or loss.value.ndim:
            raise RecipeError(f"{user}: {name!r} must be a scalar tensor. Take its mean.")
        if loss.count is None and loss.per not in counts:
            raise RecipeError(
                f"{user}: {name!r} is a mean per {loss.per!r}, but the recipe's `count` "
                f"gives only: {', '.join(counts)}."
            )
        count = counts[loss.per] if loss.count is None else loss.count
        # The mean of nothing is NaN, and has no say in the result.
        if count > 0:
            result[name] = (loss, float(count))
    return result
