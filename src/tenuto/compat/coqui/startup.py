"""Before a Coqui run: its flags, what cannot be honoured, its ranks, device and folder."""

import argparse
import difflib
import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch

from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.files import Place, copy_model_files, is_remote
from tenuto.compat.coqui.api.services import check_dashboard
from tenuto.compat.coqui.api.utilities import get_experiment_folder_path, get_git_branch
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.hardware import choose_device, warn_of_an_unused_card
from tenuto.errors import InputError, listed
from tenuto.files import make_folder, read_json_object

_LAUNCH = "start the script with `tenuto coqui --devices N`"
# The engine takes their place, so `fit` would never call a subclass's.
_THE_ENGINES_OWN = ("train_epoch", "train_step", "optimize", "_fit")
_OPEN_FILES = 4096
_AT_LEAST = {
    "epochs": 0,
    "batch_size": 1,
    "print_step": 1,
    "plot_step": 1,
    "save_step": 1,
    "save_n_checkpoints": 0,
    "training_seed": 0,
    "grad_accum_steps": 1,
    "small_run": 1,
}


def apply_flags(args: Any, config: Any, parse: bool) -> None:
    """The order is Coqui's: the script, a continued run's config.json, then the flags."""
    if parse:
        _warn_of_misspelt(args.parse_known_args(arg_prefix=""), args)
    if args.continue_path:
        _refuse_remote("continue_path", args.continue_path)
        _reload(config, Path(args.continue_path).expanduser() / "config.json")
    # A script that parsed its flags itself has just lost them to config.json.
    if parse or args.continue_path:
        _override(config)


def _flag_names(words: Sequence[str]) -> list[str]:
    return [word[2:].partition("=")[0] for word in words if word.startswith("--")]


def _warn_of_misspelt(left: Sequence[str], args: Any) -> None:
    """Not an error, since the script may have flags of its own."""
    for name in _flag_names(left):
        if near := difflib.get_close_matches(name, list(args.to_dict()), 1, cutoff=0.9):
            logger.warning("--%s is not the trainer's flag. Did you mean --%s?", name, near[0])


def _override(config: Any) -> None:
    """Only the fields that are named: Coqpit itself also resets, or trips over, some lists."""
    if not (named := [name for name in _flag_names(sys.argv[1:]) if name.startswith("coqpit.")]):
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    config.init_argparse(instance=config, parser=parser, relaxed_parser=True)
    try:
        values = vars(parser.parse_known_args()[0])
        if unknown := [f"--{name}" for name in named if name not in values]:
            raise InputError(
                f"{listed(unknown)}: the config has no such field that a flag can set. "
                "Correct the name, or set it in the script."
            )
        config.parse_args(argparse.Namespace(**{name: values[name] for name in named}))
    except (argparse.ArgumentError, AssertionError, IndexError, ValueError) as error:
        raise InputError(f"The flags do not fit the config ({error}). Correct them.") from error


def _reload(config: Any, path: Path) -> None:
    before = json.loads(json.dumps(config.to_dict()))
    try:
        config.from_dict(read_json_object(path))
        config.check_values()
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: does not fit the script's config ({error}).") from error
    after = json.loads(json.dumps(config.to_dict()))
    if changed := [name for name in after if after[name] != before[name]]:
        logger.warning(
            "The run's config.json overrides the script's %s. To change one, give --coqpit.NAME.",
            listed(changed, 20),
        )


def _refuse_remote(setting: str, place: Any) -> None:
    if is_remote(place):
        raise InputError(f"{setting}: a run needs a local folder, not {place}. Sync it afterwards.")


def refuse_overrides(subclass: type, trainer: type) -> None:
    for name in _THE_ENGINES_OWN:
        if getattr(subclass, name, None) is not getattr(trainer, name, None):
            raise InputError(
                f"{subclass.__name__}.{name}: Tenuto's engine runs the loop, and would not "
                "call it. Move that code into a callback, or into the model's optimize."
            )


def refuse_unsupported(args: Any, config: Any, ranks: Ranks, has_dashboard: bool) -> None:
    on_gpus = ranks.size > 1 and torch.cuda.is_available()
    by_coquis_launcher = bool(args.rank or args.group_id) or torch.cuda.device_count() > 1
    host = urlparse(config.distributed_url).hostname
    refusals = {
        f"use_accelerate: the engine does Accelerate's work. Remove it, and {_LAUNCH}.": (
            args.use_accelerate
        ),
        "overfit_batch: it does nothing in Coqui either. Use small_run.": args.overfit_batch,
        f"use_ddp: this process is alone. To train on several devices, {_LAUNCH}.": (
            args.use_ddp and ranks.size == 1 and by_coquis_launcher
        ),
        "distributed_backend: GPUs use nccl, and CPUs gloo. Leave it out.": (
            config.distributed_backend not in ("nccl", "nccl" if on_gpus else "gloo")
        ),
        "distributed_url: to train on several machines, use torchrun, and leave it out.": (
            ranks.size > 1 and host not in (None, "localhost", "127.0.0.1")
        ),
        f"precision: {config.precision!r} is not known. Use fp16 or bf16.": (
            config.mixed_precision and config.precision not in ("fp16", "bf16")
        ),
    }
    values: Mapping[str, Any] = vars(config) | vars(args)
    for name, least in _AT_LEAST.items():
        if (value := values.get(name)) is not None:
            refusals[f"{name}: must be at least {least}, not {value}."] = value < least
    if problems := [message for message, applies in refusals.items() if applies]:
        raise InputError(" ".join(problems))
    if not has_dashboard:
        check_dashboard(config.dashboard_logger)


def device_for(gpu: int | None, ranks: Ranks) -> torch.device:
    # As nvidia-smi numbers them.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    is_chosen = gpu is not None and "CUDA_VISIBLE_DEVICES" not in os.environ and ranks.size == 1
    device = choose_device(f"cuda:{gpu}" if is_chosen else "auto")
    warn_of_an_unused_card("auto")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if not is_chosen and ranks.size == 1 and torch.cuda.device_count() > 1:
            logger.warning("Only the first GPU is used. To use more, %s.", _LAUNCH)
    return device


def set_up_torch(config: Any) -> None:
    randomness.seed_everything(config.training_seed)
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    # Only what differs from torch's default, so that a script's own choice stands.
    for owner, flag, value, default in (
        (cudnn, "enabled", config.cudnn_enable, True),
        (cudnn, "deterministic", config.cudnn_deterministic, False),
        (cudnn, "benchmark", config.cudnn_benchmark, False),
        (matmul, "allow_tf32", config.allow_tf32, False),
    ):
        if value != default:
            setattr(owner, flag, value)
    if sys.platform != "win32":
        import resource

        # Loader workers pass each tensor through a file descriptor.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            most = _OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def folder_for(args: Any, config: Any, output_path: Any, ranks: Ranks) -> Path:
    if args.continue_path:
        return Path(args.continue_path).expanduser()
    root, folder = config.output_path if output_path is None else output_path, None
    _refuse_remote("output_path", root)
    with ranks.together("name"):
        if ranks.is_first:
            folder = _new_folder(get_experiment_folder_path(root, config.run_name).expanduser())
    return Path(ranks.share("folder", str(folder))[0])


def _new_folder(named: Path) -> Path:
    """Coqui's name has only the minute, and two runs must not share a folder."""
    make_folder(named.parent)
    for number in count(1):
        folder = named if number == 1 else named.with_name(f"{named.name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}. Choose another output_path.") from error
        break
    return folder


def write_config(config: Any, restore_path: Place, folder: Place) -> None:
    fields = {"restore_path": str(restore_path)} if restore_path else {}
    copy_model_files(config, folder, fields | {"github_branch": get_git_branch()})


def keep_script(folder: Place, dashboard: Any) -> None:
    script = Path(sys.argv[0])
    if script.suffix == ".py" and script.is_file():
        kept = Path(folder) / script.name
        if not (kept.exists() and kept.samefile(script)):
            shutil.copyfile(script, kept)
        dashboard.add_artifact(script, script.name, "file")
        dashboard.add_text("training-script", script.read_text("utf-8", errors="replace"), 0)
