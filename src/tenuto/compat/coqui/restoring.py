"""`restore_path` and `continue_path`, for runs that Tenuto or Coqui began."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from tenuto.compat.coqui import checkpoints
from tenuto.compat.coqui.hooks import by_name
from tenuto.compat.coqui.optimization import schedulers_of
from tenuto.compat.coqui.session import Session
from tenuto.compat.coqui.state import MARK, Position, rates_in
from tenuto.compat.coqui.storage import load_fsspec
from tenuto.compat.coqui.utilities import usable_tensors, warn_of
from tenuto.errors import InputError, NonFiniteWeightsError, listed

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer

logger = logging.getLogger("trainer")


def _read(path: str) -> dict[str, Any]:
    try:
        content = load_fsspec(path, "cpu")
    except Exception as error:  # A damaged pickle can raise anything.
        lines = str(error).splitlines() or [type(error).__name__]
        cause = next((line.strip() for line in lines if "Unsupported global" in line), lines[0])
        raise InputError(f"{path}: not a readable checkpoint ({cause[:300]}).") from error
    if not isinstance(content, dict) or not isinstance(content.get("model"), Mapping):
        raise InputError(f"{path}: not a Coqui checkpoint, which has its weights under 'model'.")
    weights = content["model"].items()
    if spoiled := [
        name for name, each in weights if isinstance(each, Tensor) and each.isnan().any()
    ]:
        raise NonFiniteWeightsError(f"{path}: holds NaN in {listed(spoiled, 3)}.")
    return content


def restore_weights(trainer: Trainer, path: str) -> None:
    """Whatever fits. Everything else is named in the log."""
    logger.info(" > Restoring from %s ...", Path(path).name)
    content, own = _read(path), trainer.model.state_dict()
    usable = usable_tensors(own, content["model"], trainer.config)
    missing, unexpected = trainer.model.load_state_dict(usable, strict=False)
    if len(unexpected) == len(usable):
        raise InputError(f"restore_path: no tensor of {path} fits this model. Check both.")
    warn_of(unexpected, "are not in the model")
    warn_of(missing, "keep their first values")
    logger.info(" > Model restored from step %s", content.get("step", "unknown"))


def continue_run(trainer: Trainer, session: Session) -> None:
    """From the engine's newest checkpoint, or from a `.pth` file that is further on."""
    rates = session.state.rates
    if own := session.folder.checkpoint_to_resume():
        session.detached_state()[1].restore(own, session.ranks)
        session.source, source = "engine", str(own.path)
    for number, path in checkpoints.newest_first(trainer.output_path):
        if own and number <= trainer.total_steps_done:
            break
        try:
            content = _read(path)
        except InputError as error:
            logger.warning("%s Falling back to the one before.", error)
            continue
        _continue_from(trainer, session, path, content)
        session.source, source = "pth", path
        break
    if session.source is None:
        raise checkpoints.NoCheckpointError(
            f"continue_path: {trainer.output_path} holds no intact checkpoint. Start a new run."
        )
    for name, saved in session.state.rates.items():
        if rates.get(name, saved) != saved:
            raise InputError(
                f"{name}: a continued run takes its rates from its checkpoint. Set it back to "
                f"{saved}, or start a new run from this one with restore_path."
            )
    logger.info(" > Continuing from %s, at step %d", source, trainer.total_steps_done)
    _restore_best_loss(trainer)


def _continue_from(trainer: Trainer, session: Session, path: str, content: dict[str, Any]) -> None:
    state = session.state
    try:
        trainer.model.load_state_dict(content["model"])
        _load_each(list(by_name(trainer.optimizer).values()), content["optimizer"], "param_groups")
        step, epoch = int(content["step"]), int(content["epoch"])
        if content.get("scheduler"):
            _load_each(schedulers_of(trainer), content["scheduler"], "last_epoch")
        if content.get("scaler") and trainer.scaler is not None:
            trainer.scaler.load_state_dict(content["scaler"])
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit this model and its optimizers ({str(error)[:500]}). "
            "To take only the weights that fit, use restore_path."
        ) from error
    if MARK in content:
        state.load_mark(content[MARK])
    else:
        ends_epoch = Path(path).name.startswith(checkpoints.BEST)
        at = Position(epoch + 1, steps=step) if ends_epoch else Position(epoch, 0, None, step + 1)
        state.position, trainer.total_steps_done = at, at.steps
        state.rates = rates_in(content.get("config") or {})
    state.epochs_done, trainer.keep_avg_train = epoch, None
    state.feed.forget_order()
    if not content.get("scheduler"):
        _catch_up_schedulers(trainer, state.position)


def _load_each(targets: list[Any], saved: Any, key_of_one: str) -> None:
    """`saved` is one state, which has `key_of_one`, or a list or dict of states."""
    is_one = isinstance(saved, dict) and key_of_one in saved
    states = [saved] if is_one else list(by_name(saved).values())
    if len(targets) == 1 and len(states) > 1 and key_of_one == "param_groups":
        # An optimizer that wraps several, saved by the old form.
        states = [states]
    if len(states) != len(targets) or None in states:
        raise ValueError(f"it has {sum(map(bool, states))} states for {len(targets)} objects")
    for target, state in zip(targets, states, strict=True):
        target.load_state_dict(state)


def _catch_up_schedulers(trainer: Trainer, at: Position) -> None:
    """Coqui's old checkpoints hold the rates, but no schedulers."""
    per_update = at.steps // trainer.grad_accum_steps
    for scheduler in schedulers_of(trainer):
        scheduler.last_epoch = at.epoch if trainer.config.scheduler_after_epoch else per_update


def _restore_best_loss(trainer: Trainer) -> None:
    """From the best model's own file, which no death or rollback can put out of date."""
    folder = Path(trainer.output_path)
    paths = [*reversed(checkpoints.numbered(folder, checkpoints.BEST).values())]
    paths += [str(path) for path in folder.glob(f"{checkpoints.BEST}.pth")]
    for path in [trainer.args.best_path] if trainer.args.best_path else paths:
        try:
            content = _read(path)
        except InputError as error:
            if trainer.args.best_path:
                raise
            logger.warning("%s Its loss is not the one to beat.", error)
            continue
        target, loss = trainer.config.target_loss, content.get("model_loss")
        if (content.get("config") or {}).get("target_loss", target) != target:
            logger.warning("target_loss has changed, so the next model counts as the best.")
        elif isinstance(loss, Mapping):
            trainer.best_loss = dict(loss)
        elif loss is not None:
            kind = "eval_loss" if trainer.config.run_eval else "train_loss"
            trainer.best_loss = trainer.best_loss | {kind: float(loss)}
        logger.info(" > The best loss so far is %s", trainer.best_loss)
        return
