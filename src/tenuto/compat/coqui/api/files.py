"""Reading and writing Coqui's files, here or wherever fsspec reaches."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import fsspec
import platformdirs
import torch
from torch import nn

from tenuto.busy_files import once_free
from tenuto.errors import DiskError

Place = str | os.PathLike[str]

_UNFINISHED = ".unfinished"


def is_remote(place: Place) -> bool:
    return "://" in str(place)


def get_user_data_dir(appname: str) -> Path:
    """Where coqui-tts keeps its models, so that none is downloaded twice."""
    if chosen := os.environ.get("TTS_HOME") or os.environ.get("XDG_DATA_HOME"):
        return Path(chosen).expanduser().resolve() / appname
    if sys.platform == "win32":
        return platformdirs.user_data_path(appname, appauthor=False)
    return platformdirs.user_data_path(appname)


def load_fsspec(path: Place, map_location: Any = None, cache: bool = True, **kwargs: Any) -> Any:
    """`torch.load` that runs no code from the file. With `cache`, a remote file is kept."""
    options = {"map_location": map_location, "weights_only": True} | kwargs
    if not is_remote(path):
        return torch.load(Path(path).expanduser(), **options)
    keeping = {"filecache": {"cache_storage": str(get_user_data_dir("tts_cache"))}}
    source = fsspec.open(f"filecache::{path}", **keeping) if cache else fsspec.open(str(path))
    with source as file:
        return torch.load(file, **options)


def load_checkpoint(
    model: nn.Module, checkpoint_path: Place, use_cuda: bool = False, eval: bool = False
) -> tuple[nn.Module, dict[str, Any]]:
    content = load_fsspec(checkpoint_path, "cpu")
    model.load_state_dict(content["model"])
    model = model.cuda() if use_cuda else model
    return model.eval() if eval else model, content


def write_whole(place: Place, write: Callable[[IO[bytes]], object]) -> None:
    """A local file appears complete or not at all."""
    if is_remote(place):
        with fsspec.open(str(place), "wb") as file:
            write(file)
        return
    path = Path(place).expanduser()
    draft = path.with_name(f".{os.getpid()}{_UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        once_free(draft.replace, path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError.
        raise DiskError(f"{path} could not be written ({error}). Free some space.") from error
    finally:
        draft.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    for draft in folder.glob(f".*{_UNFINISHED}"):
        draft.unlink()


def save_fsspec(state: Any, path: Place, **kwargs: Any) -> None:
    write_whole(path, lambda file: torch.save(state, file, **kwargs))


def inside(folder: Place, name: str) -> str:
    return f"{str(folder).rstrip('/')}/{name}" if is_remote(folder) else str(Path(folder) / name)


def copy_model_files(config: Any, out_path: Place, new_fields: Mapping[str, Any]) -> None:
    # Not strict JSON: Coqui's limits default to Infinity.
    text = json.dumps(config.to_dict() | dict(new_fields), indent=4)
    write_whole(inside(out_path, "config.json"), lambda file: file.write(text.encode()))
