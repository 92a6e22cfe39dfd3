"""Reading `.pth` files back, whether Tenuto or Coqui wrote them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.files import load_fsspec
from tenuto.compat.coqui.api.model import by_name, present
from tenuto.compat.coqui.api.utilities import usable_tensors, warn_of
from tenuto.compat.coqui.checkpoints import pth
from tenuto.compat.coqui.checkpoints.saving import Saveable
from tenuto.errors import InputError, NonFiniteWeightsError, listed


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


def read_if_intact(path: str, consequence: str) -> dict[str, Any] | None:
    try:
        return _read(path)
    except InputError as error:
        logger.warning("%s %s", error, consequence)
        return None


def restore_weights(model: nn.Module, config: Any, path: str) -> None:
    """Whatever fits. Everything else is named in the log."""
    logger.info(" > Restoring from %s ...", Path(path).name)
    content, own = _read(path), model.state_dict()
    usable = usable_tensors(own, content["model"], config)
    missing, unexpected = model.load_state_dict(usable, strict=False)
    if len(unexpected) == len(usable):
        raise InputError(f"restore_path: no tensor of {path} fits this model. Check both.")
    warn_of(unexpected, "are not in the model")
    warn_of(missing, "keep their first values")
    logger.info(" > Model restored from step %s", content.get("step", "unknown"))


def load_into(run: Saveable, path: str, content: Mapping[str, Any]) -> tuple[int, int]:
    """The model and all that trains it, strictly. Returns the file's step and epoch."""
    try:
        run.model.load_state_dict(content["model"])
        _load_each(present(run.optimizer), content["optimizer"], "param_groups")
        if content.get("scheduler"):
            _load_each(present(run.scheduler), content["scheduler"], "last_epoch")
        if content.get("scaler") and run.scaler is not None:
            run.scaler.load_state_dict(content["scaler"])
        return int(content["step"]), int(content["epoch"])
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit this model and its optimizers ({str(error)[:500]}). "
            "To take only the weights that fit, use restore_path."
        ) from error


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


def restore_best_loss(run: Saveable, best_path: str) -> None:
    """From the best model's own file, which no death or rollback can put out of date."""
    folder = Path(run.output_path)
    paths = [*reversed(pth.numbered(folder, pth.BEST).values()), *folder.glob(f"{pth.BEST}.pth")]
    found = (read_if_intact(str(path), "Its loss is not the one to beat.") for path in paths)
    if not (content := _read(best_path) if best_path else next(filter(None, found), None)):
        return
    target, loss = run.config.target_loss, content.get("model_loss")
    if (content.get("config") or {}).get("target_loss", target) != target:
        logger.warning("target_loss has changed, so the next model counts as the best.")
    elif isinstance(loss, Mapping):
        run.best_loss = dict(loss)
    elif loss is not None:
        kind = "eval_loss" if run.config.run_eval else "train_loss"
        run.best_loss = run.best_loss | {kind: float(loss)}
    logger.info(" > The best loss so far is %s", run.best_loss)
