"""Optimizers and schedulers: by name from a config, or from a model's hooks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from tenuto.compat.coqui.hooks import ABSENT, Hooks, by_name
from tenuto.errors import InputError

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer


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


def for_each(setting: str, given: Any, count: int) -> list[Any]:
    """A setting that is one value for all optimizers, or a list of one for each."""
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) not in (1, count):
        raise InputError(
            f"{setting}: {len(values)} values for {count} optimizers. Give one, or one for each."
        )
    return values * (count // len(values))


def _from_hook(hooks: Hooks, hook: str, *arguments: Any) -> Any:
    result = hooks.optional(hook, *arguments)
    if result is None and (hooks.old_form or hook != "get_scheduler"):
        return ABSENT
    return list(result) if isinstance(result, tuple) else result


def learning_rates(trainer: Trainer, hooks: Hooks) -> Any:
    rates = _from_hook(hooks, "get_lr")
    return trainer.config.lr if rates is ABSENT else rates


def build_optimizers(trainer: Trainer, hooks: Hooks) -> Any:
    """A list; or for the old form and for a dict, whatever the model gave."""
    config, built = trainer.config, _from_hook(hooks, "get_optimizer")
    if built is ABSENT:
        if not config.optimizer:
            raise InputError("optimizer: name one in the config, or define get_optimizer.")
        names = list(by_name(config.optimizer).values())
        options = for_each("optimizer_params", config.optimizer_params, len(names))
        rates = for_each("lr", learning_rates(trainer, hooks), len(names))
        built = [
            get_optimizer(name, own, rate, trainer.model)
            for name, own, rate in zip(names, options, rates, strict=True)
        ]
        built = built[0] if len(built) == 1 else built
    if isinstance(built, dict) and not hooks.steps_itself:
        raise InputError("get_optimizer: a dict needs the model's own optimize. Return a list.")
    return built if hooks.old_form or isinstance(built, list | dict) else [built]


def build_schedulers(trainer: Trainer, hooks: Hooks) -> Any:
    """In the shape of `trainer.optimizer`."""
    config, given = trainer.config, trainer.optimizer
    optimizers = list(by_name(given).values())
    built = _from_hook(hooks, "get_scheduler", given)
    if built is ABSENT:
        names = for_each("lr_scheduler", config.lr_scheduler, len(optimizers))
        options = for_each("lr_scheduler_params", config.lr_scheduler_params, len(optimizers))
        schedulers = list(map(get_scheduler, names, options, optimizers))
    elif hooks.steps_itself and isinstance(built, list | dict):
        return built
    else:
        schedulers = _aligned(built, optimizers)
    if isinstance(given, dict):
        return dict(zip(given, schedulers, strict=True))
    return schedulers if isinstance(given, list) else schedulers[0]


def _aligned(given: Any, optimizers: Sequence[Any]) -> list[Any]:
    """A scheduler or None for each optimizer."""
    schedulers = list(by_name(given).values())
    if len(schedulers) == len(optimizers):
        return schedulers
    present = [each for each in schedulers if each is not None]
    by_owner = {id(each.optimizer): each for each in present}
    if len(by_owner) < len(present) or not by_owner.keys() <= set(map(id, optimizers)):
        raise InputError("get_scheduler: return one scheduler, or None, for each optimizer.")
    return [by_owner.get(id(optimizer)) for optimizer in optimizers]


def schedulers_of(trainer: Trainer) -> list[Any]:
    return [each for each in by_name(trainer.scheduler).values() if each is not None]


def adopted_optimizers(trainer: Trainer, hooks: Hooks) -> dict[str, tuple[Any, ...]]:
    """The arguments of `Optimizer.adopt` for each, as the trainer and its config stand now."""
    optimizers, config = by_name(trainer.optimizer), trainer.config
    if hooks.steps_itself:
        return {name: (optimizer,) for name, optimizer in optimizers.items()}
    clips = for_each("grad_clip", config.grad_clip, len(optimizers))
    schedulers = _aligned(trainer.scheduler, list(optimizers.values()))
    per = "epoch" if config.scheduler_after_epoch else "step"
    return {
        name: (optimizer, clip if clip and clip > 0 else None, scheduler, per)
        for (name, optimizer), clip, scheduler in zip(
            optimizers.items(), clips, schedulers, strict=True
        )
    }
