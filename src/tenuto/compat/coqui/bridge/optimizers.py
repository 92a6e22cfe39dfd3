"""A trainer's optimizers and schedulers: from the model's hooks, or else from the config."""

from collections.abc import Sequence
from typing import Any

from tenuto.compat.coqui.api.model import by_name, present
from tenuto.compat.coqui.api.optimizers import get_optimizer, get_scheduler
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.coqui.bridge.hooks import ABSENT, Hooks
from tenuto.errors import InputError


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


def learning_rates(trainer: Facade, hooks: Hooks) -> Any:
    rates = _from_hook(hooks, "get_lr")
    return trainer.config.lr if rates is ABSENT else rates


def build_optimizers(trainer: Facade, hooks: Hooks) -> Any:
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


def build_schedulers(trainer: Facade, hooks: Hooks) -> Any:
    """In the shape of `trainer.optimizer`."""
    config, given = trainer.config, trainer.optimizer
    optimizers = present(given)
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
    by_owner = {id(each.optimizer): each for each in present(given)}
    if len(by_owner) < len(present(given)) or not by_owner.keys() <= set(map(id, optimizers)):
        raise InputError("get_scheduler: return one scheduler, or None, for each optimizer.")
    return [by_owner.get(id(optimizer)) for optimizer in optimizers]


def adopted_optimizers(trainer: Facade, hooks: Hooks) -> dict[str, tuple[Any, ...]]:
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
