"""Small functions that coqui-tts and people's scripts import from `trainer`."""

import functools
import subprocess
from collections.abc import Mapping
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tenuto.compat.coqui.api.console import logger
from tenuto.engine.runtime import memory
from tenuto.errors import listed

should_reduce_batch_size = memory.is_out_of_memory


def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


is_aim_available = functools.partial(_is_installed, "aim")
is_apex_available = functools.partial(_is_installed, "apex")
is_clearml_available = functools.partial(_is_installed, "clearml")
is_mlflow_available = functools.partial(_is_installed, "mlflow")
is_wandb_available = functools.partial(_is_installed, "wandb")


def is_pytorch_at_least_2_3() -> bool:
    return bool(torch.__version__ >= "2.3")


def is_pytorch_at_least_2_4() -> bool:
    return bool(torch.__version__ >= "2.4")


def get_cuda() -> tuple[bool, torch.device]:
    has_cuda = torch.cuda.is_available()
    return has_cuda, torch.device("cuda" if has_cuda else "cpu")


def gc_cuda() -> None:
    memory.release(get_cuda()[1])


def to_cuda(x: Any) -> Any:
    return moved(x, get_cuda()[1])


def moved(value: Any, device: torch.device) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.contiguous().to(device, non_blocking=device.type == "cuda")


def count_parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters() if weight.requires_grad)


def _ask_git(*arguments: str) -> str:
    """Empty outside a repository, or without git."""
    try:
        done = subprocess.run(
            ["git", "rev-parse", *arguments], capture_output=True, encoding="utf-8"
        )
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


def get_git_branch() -> str:
    return _ask_git("--abbrev-ref", "HEAD") or "unknown"


def get_commit_hash() -> str:
    return _ask_git("--short", "HEAD") or "0000000"


def get_experiment_folder_path(root_path: str | Path, model_name: str) -> Path:
    return Path(root_path) / f"{model_name}-{datetime.now():%B-%d-%Y_%I+%M%p}-{get_commit_hash()}"


def remove_experiment_folder(experiment_path: str | Path) -> None:
    """Nothing in Tenuto deletes a run folder."""
    logger.info(" ! Run is kept in %s", experiment_path)


def warn_of(names: list[str], what: str) -> None:
    if names:
        logger.warning("%d tensors %s: %s", len(names), what, listed(names, 50))


def usable_tensors(
    own: Mapping[str, Any], saved: Mapping[str, Any], config: Any
) -> dict[str, Tensor]:
    """`saved` without what has another shape in `own`, or what `reinit_layers` names."""
    anew = getattr(config, "reinit_layers", None) or ()
    reshaped = [name for name in saved if name in own and own[name].shape != saved[name].shape]
    warn_of(reshaped, "have another shape in the checkpoint")
    return {
        name: tensor
        for name, tensor in saved.items()
        if name not in reshaped and not any(layer in name for layer in anew)
    }


def set_partial_state_dict(
    model_dict: dict[str, Any], checkpoint_state: Mapping[str, Any], config: Any
) -> dict[str, Any]:
    usable = usable_tensors(model_dict, checkpoint_state, config)
    warn_of([name for name in usable if name not in model_dict], "are not in the model")
    warn_of([name for name in model_dict if name not in usable], "keep their first values")
    model_dict.update({name: usable[name] for name in model_dict if name in usable})
    return model_dict
