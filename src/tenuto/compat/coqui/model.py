"""The base class of a Coqui model. A hook that only raises NotImplementedError is absent."""

from __future__ import annotations

from abc import ABC
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer


def _absent(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError


class TrainerModel(ABC, nn.Module):
    """docs/coqui.md gives each hook's arguments, which differ between Coqui's releases."""

    get_criterion = get_optimizer = get_lr = get_scheduler = get_data_loader = _absent
    train_step = eval_step = optimize = _absent
    train_log = eval_log = test_run = test_log = _absent

    def format_batch(self, batch: Any) -> Any:
        return batch

    def format_batch_on_device(self, batch: Any) -> Any:
        return batch

    def scaled_backward(self, loss: Tensor, trainer: Trainer, *_: Any, **__: Any) -> None:
        """For a model's own `optimize`."""
        (loss if trainer.scaler is None else trainer.scaler.scale(loss)).backward()

    def _no_effect(self, *arguments: Any, **keywords: Any) -> None:
        """So that an override may call `super()`."""

    init_for_training = before_backward_pass = before_gradient_clipping = _no_effect
    on_init_start = on_init_end = on_epoch_start = on_epoch_end = _no_effect
    on_train_epoch_start = on_train_epoch_end = _no_effect
    on_train_step_start = on_train_step_end = on_keyboard_interrupt = _no_effect
