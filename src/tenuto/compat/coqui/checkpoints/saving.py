"""A trainer's own `.pth` files. Only the first rank writes them."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from tenuto.compat.coqui.api.averages import KeepAverage
from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.model import by_name
from tenuto.compat.coqui.checkpoints import pth
from tenuto.errors import DiskError, listed

# The key of our addition to a checkpoint, which Coqui ignores.
MARK = "tenuto"


class Saveable(Protocol):
    """What the files are made from, under the names that Coqui's Trainer has for it."""

    config: Any
    model: Any
    optimizer: Any
    scheduler: Any
    scaler: Any
    output_path: Any
    total_steps_done: int
    epochs_done: int
    keep_avg_train: KeepAverage | None
    keep_avg_eval: KeepAverage | None
    best_loss: dict[str, Any]


def _target_in(run: Saveable, averages: KeepAverage | None) -> float | None:
    """The loss by which models are ranked, if it has a value yet."""
    means = averages.avg_values if averages else {}
    if run.config.target_loss:
        return means.get(f"avg_{run.config.target_loss}")
    names = [f"avg_loss_{name}" for name in by_name(run.optimizer)]
    if found := [means[name] for name in names if name in means]:
        return sum(found) / len(names)
    return means.get("avg_loss")


def _losses(run: Saveable) -> dict[str, float | None]:
    return {
        "train_loss": _target_in(run, run.keep_avg_train),
        "eval_loss": _target_in(run, run.keep_avg_eval),
    }


def _guarded(run: Saveable, mark: object, save: Callable[..., Any], **keywords: Any) -> Any:
    """None if nothing could be saved. The engine acts on both causes at its own next save."""
    spoiled = [name for name, each in run.model.named_parameters() if not each.isfinite().all()]
    spoiled += [name for name, each in run.model.named_buffers() if each.isnan().any()]
    if spoiled:
        logger.warning("No checkpoint is saved: not finite are %s.", listed(spoiled, 3))
        return None
    try:
        return save(
            config=run.config,
            model=run.model,
            current_step=run.total_steps_done,
            epoch=run.epochs_done,
            optimizer=run.optimizer,
            scheduler=run.scheduler,
            scaler=run.scaler,
            **{MARK: mark},
            **keywords,
        )
    except DiskError as error:
        logger.warning("%s Earlier checkpoints are intact.", error)
        return None


def save_periodic(run: Saveable, mark: object) -> None:
    _guarded(
        run,
        mark,
        pth.save_checkpoint,
        output_folder=run.output_path,
        save_n_checkpoints=run.config.save_n_checkpoints,
        model_loss=_losses(run),
    )


def save_if_best(run: Saveable, mark: object) -> None:
    """`run.best_loss` stays the same object unless a model is saved."""
    losses, best = _losses(run), run.best_loss.get("eval_loss")
    # A training loss is never held against the best evaluation loss.
    needs_evaluation = losses["train_loss"] is None or (best is not None and math.isfinite(best))
    if losses["eval_loss"] is None and needs_evaluation:
        _explain_no_target(run)
        return
    saved = _guarded(
        run,
        mark,
        pth.save_best_model,
        current_loss=losses,
        best_loss=run.best_loss,
        out_path=run.output_path,
        keep_all_best=run.config.save_all_best,
        keep_after=run.config.save_best_after,
    )
    run.best_loss = saved or run.best_loss


def _explain_no_target(run: Saveable) -> None:
    kept = [each.avg_values for each in (run.keep_avg_eval, run.keep_avg_train) if each]
    if names := [name.removeprefix("avg_") for name in next(filter(None, kept), ())]:
        logger.warning(
            "target_loss: %s has no value, so no best model is saved. Values so far: %s.",
            run.config.target_loss or "loss",
            listed(names, 40),
        )


def has_checkpoint(run: Saveable) -> bool:
    """Whether a file already holds the weights after `total_steps_done` batches."""
    saved = pth.numbered(run.output_path, pth.PERIODIC) | pth.numbered(run.output_path, pth.BEST)
    return run.total_steps_done in saved


def abandon_later(run: Saveable) -> None:
    """After a rollback, later checkpoints must not be continued from. The best model stays."""
    folder = Path(run.output_path)
    saved = pth.numbered(folder, pth.PERIODIC)
    later = [Path(path) for step, path in saved.items() if step > run.total_steps_done]
    for path in later:
        (folder / "abandoned").mkdir(exist_ok=True)
        path.replace(folder / "abandoned" / path.name)
    if later:
        logger.warning("Moved to abandoned/: %s", listed([path.name for path in later]))
