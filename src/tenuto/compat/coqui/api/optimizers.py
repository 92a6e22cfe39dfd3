"""Optimizers and schedulers, by their names in a config."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from tenuto.errors import InputError


class NoamLR(LRScheduler):
    """Rises to the base rate over `warmup_steps`, then falls with the step's square root."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, warmup_steps: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.warmup_steps = float(warmup_steps)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        warmed = (self.last_epoch + 1) / self.warmup_steps
        return [rate * min(warmed, warmed**-0.5) for rate in self.base_lrs]


class StepwiseGradualLR(LRScheduler):
    """`gradual_learning_rates` pairs each step with the rate that begins there."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        gradual_learning_rates: Iterable[Sequence[float]],
        last_epoch: int = -1,
    ) -> None:
        # Under the names that Coqui's checkpoints have for them.
        self.step_thresholds, self.learning_rates = zip(*gradual_learning_rates, strict=True)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float | Tensor]:
        changes = dict(zip(self.step_thresholds, self.learning_rates, strict=True))
        return [changes.get(self.last_epoch, group["lr"]) for group in self.optimizer.param_groups]


def get_optimizer(
    optimizer_name: str,
    optimizer_params: Mapping[str, Any] | None,
    lr: float,
    model: nn.Module | None = None,
    parameters: Iterable[Any] | None = None,
) -> torch.optim.Optimizer:
    kind: Any = getattr(torch.optim, optimizer_name, None)
    if optimizer_name.lower() == "radam":
        # coqui-tts has its own, whose updates and saved state differ from torch's.
        kind = (import_module("TTS.utils.radam") if find_spec("TTS") else torch.optim).RAdam
    if not isinstance(kind, type):
        raise InputError(f"optimizer: torch.optim has no {optimizer_name!r}. Try AdamW.")
    weights = parameters if model is None else model.parameters()
    optimizer: torch.optim.Optimizer = kind(weights, lr=lr, **(optimizer_params or {}))
    return optimizer


def get_scheduler(
    lr_scheduler: str | None,
    lr_scheduler_params: Mapping[str, Any] | None,
    optimizer: torch.optim.Optimizer,
) -> LRScheduler | None:
    if not lr_scheduler:
        return None
    ours = {kind.__name__.lower(): kind for kind in (NoamLR, StepwiseGradualLR)}
    kind = ours.get(lr_scheduler.lower()) or getattr(torch.optim.lr_scheduler, lr_scheduler, None)
    if kind is None:
        raise InputError(f"lr_scheduler: torch has no {lr_scheduler!r}. Try ExponentialLR.")
    scheduler: LRScheduler = kind(optimizer, **(lr_scheduler_params or {}))
    return scheduler


def weights_of(optimizer: Any) -> Iterator[Tensor]:
    return (weight for group in optimizer.param_groups for weight in group["params"])
