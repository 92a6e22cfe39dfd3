"""What a Coqui model is. A hook that only raises NotImplementedError is absent."""

import dis
import inspect
from abc import ABC
from typing import Any

from torch import Tensor, nn


def isimplemented(obj: object, method_name: str) -> bool:
    """False for a method that is missing, or can only raise NotImplementedError."""
    method = getattr(obj, method_name, None)
    if not inspect.ismethod(method) and not inspect.isfunction(method):
        return callable(method)
    code = inspect.unwrap(method).__code__
    returns = any(each.opname.startswith("RETURN") for each in dis.get_instructions(code))
    return returns or "NotImplementedError" not in code.co_names


def by_name(given: Any) -> dict[str, Any]:
    """Optimizers, schedulers or criteria, whether one, a list or a dict."""
    if isinstance(given, dict):
        return {str(name): each for name, each in given.items()}
    several = given if isinstance(given, list | tuple) else [given]
    return {str(index): each for index, each in enumerate(several)}


def present(given: Any) -> list[Any]:
    """As `by_name`, without the names and without those that are None."""
    return [each for each in by_name(given).values() if each is not None]


def _absent(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError


class TrainerModel(ABC, nn.Module):
    """docs/reference/coqui.md lists the hooks, which differ between Coqui's releases."""

    get_criterion = get_optimizer = get_lr = get_scheduler = get_data_loader = _absent
    train_step = eval_step = optimize = _absent
    train_log = eval_log = test_run = test_log = _absent

    def format_batch(self, batch: Any) -> Any:
        return batch

    def format_batch_on_device(self, batch: Any) -> Any:
        return batch

    def scaled_backward(self, loss: Tensor, trainer: Any, *_: Any, **__: Any) -> None:
        """For a model's own `optimize`."""
        (loss if trainer.scaler is None else trainer.scaler.scale(loss)).backward()

    def _no_effect(self, *arguments: Any, **keywords: Any) -> None:
        """So that an override may call `super()`."""

    init_for_training = before_backward_pass = before_gradient_clipping = _no_effect
    on_init_start = on_init_end = on_epoch_start = on_epoch_end = _no_effect
    on_train_epoch_start = on_train_epoch_end = _no_effect
    on_train_step_start = on_train_step_end = on_keyboard_interrupt = _no_effect
