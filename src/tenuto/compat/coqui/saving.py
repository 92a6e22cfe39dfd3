"""A trainer's own `.pth` files. Only the first rank writes them."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenuto.compat.coqui import checkpoints
from tenuto.compat.coqui.averages import KeepAverage
from tenuto.compat.coqui.hooks import by_name
from tenuto.compat.coqui.state import MARK, RunState
from tenuto.errors import DiskError, listed

if TYPE_CHECKING:
    from tenuto.compat.coqui.trainer import Trainer

logger = logging.getLogger("trainer")


def target_in(trainer: Trainer, averages: KeepAverage | None) -> float | None:
    """The loss by which models are ranked, if it has a value yet."""
    means = averages.avg_values if averages else {}
    if trainer.config.target_loss:
        return means.get(f"avg_{trainer.config.target_loss}")
    names = [f"avg_loss_{name}" for name in by_name(trainer.optimizer)]
    if found := [means[name] for name in names if name in means]:
        return sum(found) / len(names)
    return means.get("avg_loss")


def losses_of(trainer: Trainer) -> dict[str, float | None]:
    return {
        "train_loss": target_in(trainer, trainer.keep_avg_train),
        "eval_loss": target_in(trainer, trainer.keep_avg_eval),
    }


def _guarded(trainer: Trainer, state: RunState, save: Callable[..., Any], **keywords: Any) -> Any:
    """None if nothing could be saved. The engine acts on both causes at its own next save."""
    model = trainer.model
    spoiled = [name for name, each in model.named_parameters() if not each.isfinite().all()]
    spoiled += [name for name, each in model.named_buffers() if each.isnan().any()]
    if spoiled:
        logger.warning("No checkpoint is saved: not finite are %s.", listed(spoiled, 3))
        return None
    try:
        return save(
            config=trainer.config,
            model=model,
            current_step=trainer.total_steps_done,
            epoch=trainer.epochs_done,
            optimizer=trainer.optimizer,
            scheduler=trainer.scheduler,
            scaler=trainer.scaler,
            **{MARK: state.mark()},
            **keywords,
        )
    except DiskError as error:
        logger.warning("%s Earlier checkpoints are intact.", error)
        return None


def save_periodic(trainer: Trainer, state: RunState) -> None:
    _guarded(
        trainer,
        state,
        checkpoints.save_checkpoint,
        output_folder=trainer.output_path,
        save_n_checkpoints=trainer.config.save_n_checkpoints,
        model_loss=losses_of(trainer),
    )


def save_if_best(trainer: Trainer, state: RunState) -> None:
    config, losses = trainer.config, losses_of(trainer)
    evaluated = trainer.keep_avg_eval is not None and trainer.keep_avg_eval.avg_values
    if not evaluated or losses["eval_loss"] is None:
        # A training loss is never held against the best evaluation loss.
        best = trainer.best_loss.get("eval_loss")
        if losses["train_loss"] is None or (best is not None and math.isfinite(best)):
            _explain_no_target(trainer)
            return
    trainer.best_loss = (
        _guarded(
            trainer,
            state,
            checkpoints.save_best_model,
            current_loss=losses,
            best_loss=trainer.best_loss,
            out_path=trainer.output_path,
            keep_all_best=config.save_all_best,
            keep_after=config.save_best_after,
        )
        or trainer.best_loss
    )


def _explain_no_target(trainer: Trainer) -> None:
    kept = [each.avg_values for each in (trainer.keep_avg_eval, trainer.keep_avg_train) if each]
    if names := [name.removeprefix("avg_") for name in next(filter(None, kept), ())]:
        logger.warning(
            "target_loss: %s has no value, so no best model is saved. Values so far: %s.",
            trainer.config.target_loss or "loss",
            listed(names, 40),
        )


def has_checkpoint_at(trainer: Trainer) -> bool:
    """Whether a file already holds the weights after `total_steps_done` batches."""
    return any(
        trainer.total_steps_done in checkpoints.numbered(trainer.output_path, kind)
        for kind in (checkpoints.PERIODIC, checkpoints.BEST)
    )


def abandon_after(trainer: Trainer) -> None:
    """After a rollback, later checkpoints must not be continued from. The best model stays."""
    folder = Path(trainer.output_path)
    saved = checkpoints.numbered(folder, checkpoints.PERIODIC)
    later = [Path(path) for step, path in saved.items() if step > trainer.total_steps_done]
    for path in later:
        (folder / "abandoned").mkdir(exist_ok=True)
        path.replace(folder / "abandoned" / path.name)
    if later:
        logger.warning("Moved to abandoned/: %s", listed([path.name for path in later]))
