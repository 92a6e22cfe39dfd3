"""Coqui's `.pth` checkpoints. The functions take their arguments in its old order or its new."""

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import fsspec
from torch import nn

from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.files import Place, inside, load_fsspec, save_fsspec, write_whole
from tenuto.errors import InputError

Loss = float | Mapping[str, float | None]

PERIODIC, BEST = "checkpoint", "best_model"


class NoCheckpointError(InputError, ValueError):
    """Also a ValueError, which is what Coqui raises."""


def numbered(folder: Place, kind: str) -> dict[int, str]:
    """The files `<kind>_<step>.pth` by step, the oldest first."""
    system, root = fsspec.url_to_fs(str(folder))
    entries = system.ls(root, detail=False) if system.isdir(root) else []
    names = (re.fullmatch(rf"{re.escape(kind)}_(\d+)\.pth", e.rpartition("/")[2]) for e in entries)
    return dict(sorted((int(name[1]), inside(folder, name[0])) for name in names if name))


def _system(place: Place) -> Any:
    return fsspec.url_to_fs(str(place))[0]


def sort_checkpoints(
    output_path: Place, checkpoint_prefix: str, use_mtime: bool = False
) -> list[str]:
    paths = list(numbered(output_path, checkpoint_prefix).values())
    return sorted(paths, key=_system(output_path).modified) if use_mtime else paths


def keep_n_checkpoints(path: Place, n: int) -> None:
    """As in Coqui, 0 keeps them all."""
    for old in sort_checkpoints(path, PERIODIC)[:-n]:
        _system(path).rm_file(old)


def newest_first(folder: Place) -> list[tuple[int, str]]:
    """At the same number, a periodic checkpoint is a batch further on than a best model."""
    found = [*numbered(folder, PERIODIC).items(), *numbered(folder, BEST).items()]
    if not found:
        plain = (inside(folder, f"{kind}.pth") for kind in (PERIODIC, BEST))
        found = [(load_fsspec(p, "cpu")["step"], p) for p in plain if _system(folder).isfile(p)]
    return sorted(found, key=lambda each: -each[0])


def get_last_checkpoint(path: Place) -> tuple[str, str]:
    """The newest of all, and the newest best model."""
    if not (found := newest_first(path)):
        raise NoCheckpointError(f"{path}: holds no checkpoint_N.pth or best_model_N.pth.")
    latest = found[0][1]
    return latest, [latest, *numbered(path, BEST).values()][-1]


def _states(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: each.state_dict() for name, each in given.items() if each is not None}
    if isinstance(given, list | tuple):
        return [each.state_dict() for each in given if each is not None]
    return None if given is None else given.state_dict()


def _named(positional: Sequence[Any], keywords: dict[str, Any], place: str) -> dict[str, Any]:
    """The new order has only the place after the model. The old has it fifth."""
    is_new = len(positional) == 1 and place not in keywords
    old_order = ["optimizer", "scaler", "current_step", "epoch", place]
    extras = ["keep_all_best", "keep_after"] if place == "out_path" else ["save_n_checkpoints"]
    names = [place] if is_new else [*old_order, *extras, "save_func"]
    return dict(zip(names[: len(positional)], positional, strict=True)) | keywords


def _write(
    config: Any,
    model: nn.Module,
    path: Place,
    *,
    current_step: int,
    epoch: int,
    optimizer: Any = None,
    scheduler: Any = None,
    scaler: Any = None,
    save_func: Any = None,
    **extra: Any,
) -> None:
    content = {
        "model": model.state_dict(),
        "config": config if isinstance(config, dict) else config.to_dict(),
        "step": current_step,
        "epoch": epoch,
        "date": f"{date.today():%B %d, %Y}",
        "optimizer": _states(optimizer),
        "scheduler": _states(scheduler),
        "scaler": _states(scaler),
    }
    (save_func or save_fsspec)(content | extra, path)


def save_model(config: Any, model: nn.Module, *positional: Any, **keywords: Any) -> None:
    given = _named(positional[:5], keywords, "output_path")
    given |= dict(zip(["save_func"], positional[5:], strict=False))
    _write(config, model, given.pop("output_path"), **given)


def save_checkpoint(config: Any, model: nn.Module, *positional: Any, **keywords: Any) -> None:
    given = _named(positional, keywords, "output_folder")
    folder, most = given.pop("output_folder"), given.pop("save_n_checkpoints", None)
    path = inside(folder, f"{PERIODIC}_{given['current_step']}.pth")
    _write(config, model, path, **given)
    logger.info("\n > CHECKPOINT : %s", path)
    if most is not None:
        keep_n_checkpoints(folder, most)


def _is_better(current: Loss, best: Loss) -> bool:
    """The evaluation's loss decides where there is one. NaN is never better, and always worse."""
    kind = "train_loss"
    if isinstance(current, Mapping) and current.get("eval_loss") is not None:
        kind = "eval_loss"
    now, before = (
        loss.get(kind) if isinstance(loss, Mapping) else loss for loss in (current, best)
    )
    return now is not None and math.isfinite(now) and not (before is not None and before <= now)


def save_best_model(
    current_loss: Loss,
    best_loss: Loss,
    config: Any,
    model: nn.Module,
    *positional: Any,
    **keywords: Any,
) -> Loss:
    """Save the model if `current_loss` is the better. Returns the best loss that is saved."""
    given = _named(positional, keywords, "out_path")
    folder, step = given.pop("out_path"), given["current_step"]
    keep_all, too_early = given.pop("keep_all_best", False), given.pop("keep_after", 0)
    if step <= too_early or not _is_better(current_loss, best_loss):
        return best_loss
    path = inside(folder, f"{BEST}_{step}.pth")
    _write(config, model, path, **given, model_loss=current_loss)
    with _system(folder).open(path, "rb") as saved:
        write_whole(inside(folder, f"{BEST}.pth"), lambda file: shutil.copyfileobj(saved, file))
    logger.info(" > BEST MODEL : %s", path)
    for other in () if keep_all else numbered(folder, BEST).values():
        if other != path:
            _system(folder).rm_file(other)
    return current_loss
