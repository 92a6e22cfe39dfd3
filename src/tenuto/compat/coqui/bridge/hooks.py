"""Calling a model's hooks, in the form of Coqui's 0.4 or of its releases before."""

import copy
import dis
import inspect
import os
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from tenuto.compat.coqui.api.model import isimplemented
from tenuto.compat.coqui.api.utilities import moved
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.scripts import API_VARIABLE, APIS
from tenuto.errors import InputError

ABSENT: Any = object()

_MAY_TAKE_ASSETS = ("get_data_loader", "train_log", "eval_log", "test_run", "test_log")
_OLD_HOOKS = ("get_train_data_loader", "get_eval_data_loader", "get_test_data_loader")


def _was_raised_on_purpose(error: NotImplementedError) -> bool:
    """torch raises the same error for a missing kernel, which must not pass for an absent hook."""
    place = error.__traceback__
    assert place
    while place.tb_next:
        place = place.tb_next
    frame = place.tb_frame
    by_statement = dis.opname[frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"
    return by_statement and frame.f_globals.get("__name__", "").partition(".")[0] != "torch"


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _call_in_order(function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    return function(*list(offered.values())[: len(_parameters(function))])


def has_old_form(model: object, was_given_assets: bool) -> bool:
    if api := os.environ.get(API_VARIABLE):
        if api not in APIS:
            raise InputError(f"{API_VARIABLE}: {api!r} is not one of {', '.join(APIS)}.")
        return api == APIS[0]

    def takes(hook: str, *names: str) -> bool:
        return isimplemented(model, hook) and not set(names).isdisjoint(
            _parameters(getattr(model, hook))
        )

    return (
        was_given_assets
        or any(takes(hook, "assets", "num_gpus") for hook in _MAY_TAKE_ASSETS)
        or takes("eval_step", "trainer")
        or any(isimplemented(model, hook) for hook in _OLD_HOOKS)
    )


def scalars_of(losses: Mapping[str, Any] | None) -> dict[str, Any]:
    """A hook's losses without their graphs. They stay on the device."""
    scalars: dict[str, Any] = {}
    for name, value in (losses or {}).items():
        if isinstance(value, Tensor):
            if value.numel() != 1:
                raise InputError(f"The loss {name!r} has {value.numel()} values. Take its mean.")
            scalars[name] = value.detach().reshape(())
        elif value is not None:
            scalars[name] = float(value)
    return scalars


class Hooks:
    def __init__(self, trainer: Facade, old_form: bool, device: torch.device) -> None:
        self._trainer = trainer
        self.old_form = old_form
        self.device = device
        self.steps_itself = self.has("optimize")

    def has(self, hook: str) -> bool:
        return isimplemented(self._trainer.model, hook)

    def optional(self, hook: str, *arguments: Any, otherwise: Any = ABSENT) -> Any:
        """The hook's result, or `otherwise` if the model lacks it."""
        if (method := getattr(self._trainer.model, hook, None)) is None:
            return otherwise
        try:
            return method(*arguments)
        except NotImplementedError as error:
            if _was_raised_on_purpose(error):
                return otherwise
            raise

    def require(self, hook: str, alternative: str) -> None:
        if not self.has(hook):
            model = type(self._trainer.model).__name__
            raise InputError(f"{model} has no {hook}. Define it, or {alternative}.")

    @property
    def is_numbered(self) -> bool:
        """Whether hooks get an optimizer's index, and metrics carry it."""
        optimizer = self._trainer.optimizer
        return isinstance(optimizer, list | dict) and (self.old_form or len(optimizer) > 1)

    def label(self, metric: str, optimizer: object) -> str:
        return f"{metric}_{optimizer}" if self.is_numbered else metric

    def format_batch(self, batch: Any) -> Any:
        batch = self.optional("format_batch", batch, otherwise=batch)
        if isinstance(batch, MutableMapping):
            # A copy, since a loader may give the same objects in every epoch.
            batch = copy.copy(batch)
            batch.update({name: moved(value, self.device) for name, value in batch.items()})
        elif type(batch) in (list, tuple):
            batch = [moved(value, self.device) for value in batch]
        batch = moved(batch, self.device)
        return self.optional("format_batch_on_device", batch, otherwise=batch)

    def step(self, hook: str, batch: Any, index: int) -> tuple[Any, Any]:
        """`train_step` or `eval_step` for one optimizer."""
        criterion = self._trainer.criterion
        if not self.old_form and isinstance(criterion, list):
            criterion = criterion[index]
        position = [index] if self.is_numbered else []
        return self.pair_from(hook, batch, criterion, *position)

    def pair_from(self, hook: str, *arguments: Any) -> tuple[Any, Any]:
        result = getattr(self._trainer.model, hook)(*arguments)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not is_pair or not isinstance(result[1], Mapping | None):
            raise InputError(f"{hook} must return its outputs and a dict of losses.")
        return result[0], result[1]

    def merged_outputs(self, outputs: list[Any]) -> Any:
        """What log hooks get for the outputs of each optimizer's step."""
        if not self.is_numbered:
            return outputs[0]
        if self.old_form:
            return outputs
        return {f"{k}_{at}": v for at, each in enumerate(outputs) for k, v in (each or {}).items()}

    def log(self, hook: str, *shown: Any) -> None:
        """`train_log`, `eval_log` or `test_log`."""
        trainer = self._trainer
        if self.has(hook):
            arguments = [*shown, trainer.dashboard_logger, trainer.total_steps_done]
            parameters = _parameters(getattr(trainer.model, hook))
            if "assets" in parameters or (self.old_form and len(parameters) != len(arguments)):
                arguments.insert(-1, trainer.training_assets)
            self.optional(hook, *arguments)

    def test(self, build_loader: Callable[[], Any]) -> None:
        """`test_run` or the old form's `test`, and then `test_log`."""
        trainer, outputs = self._trainer, ABSENT
        if self.has("test_run"):
            wants_assets = self.old_form and "trainer" not in _parameters(trainer.model.test_run)
            given = trainer.training_assets if wants_assets else trainer
            outputs = self.optional("test_run", given)
        elif self.old_form and self.has("test"):
            outputs = self.optional("test", trainer.training_assets, build_loader(), None)
        if outputs is not ABSENT:
            self.log("test_log", outputs)

    def loader(self, split: str, samples: Any, verbose: bool, num_gpus: int, rank: int) -> Any:
        """`split` is train, eval or test."""
        trainer, hook = self._trainer, f"get_{split}_data_loader"
        offered = {
            "config": trainer.config,
            "assets": trainer.training_assets,
            "is_eval": split != "train",
            "samples": samples,
            "verbose": verbose,
            "num_gpus": num_gpus,
            "rank": rank,
        }
        if self.has(hook):
            del offered["is_eval"]
            loader = _call_in_order(getattr(trainer.model, hook), offered)
        else:
            self.require("get_data_loader", f"give the Trainer a {split}_loader")
            loader = self._call_by_name(trainer.model.get_data_loader, offered)
        if loader is None or len(loader) == 0:
            raise InputError(
                f"The {split} loader has no batch. Check its samples, the batch size and drop_last"
                + ("." if split == "train" else ", or set run_eval to false.")
            )
        return loader

    def _call_by_name(self, method: Callable[..., Any], offered: dict[str, Any]) -> Any:
        parameters = _parameters(method)
        if not self.old_form:
            old = ("assets", "num_gpus", "rank")
            offered = {k: v for k, v in offered.items() if k not in old or k in parameters}
        if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            return method(**offered)
        if offered.keys() >= {n for n, each in parameters.items() if each.default is each.empty}:
            return method(**{k: v for k, v in offered.items() if k in parameters})
        # Its parameters have names of their own.
        return _call_in_order(method, offered)
