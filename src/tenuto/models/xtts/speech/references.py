"""Reading the audio that a voice is to imitate."""

from pathlib import Path

import torch
from torch import Tensor

from tenuto.audio.files import SUFFIXES, AudioTooLongError, read_audio
from tenuto.errors import InputError
from tenuto.models.xtts.networks.model import SHORTEST_REFERENCE_SECONDS
from tenuto.models.xtts.spec import INPUT_RATE

MAX_FILES = 32
MAX_SECONDS = 600


def read_references(path: Path) -> list[Tensor]:
    """The [samples] of one file, or of each audio file in a folder."""
    files = [path]
    if path.is_dir():
        visible = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        files = [file for file in visible if file.suffix.lower() in SUFFIXES]
    elif not path.exists():
        raise InputError(f"{path}: no such file or folder. Give a recording as the reference.")
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{path}: holds {len(files)} recordings. Give 1 to {MAX_FILES}.")
    return [_read(file) for file in files]


def _read(path: Path) -> Tensor:
    try:
        samples = read_audio(path, INPUT_RATE, MAX_SECONDS)
    except AudioTooLongError as error:
        raise InputError(
            f"{path}: {error}, and a reference may have {MAX_SECONDS} s. Cut out 6 to 30 s."
        ) from error
    if len(samples) < SHORTEST_REFERENCE_SECONDS * INPUT_RATE:
        raise InputError(
            f"{path}: {len(samples) / INPUT_RATE:.2f} s is too short for a reference. "
            f"Give at least {SHORTEST_REFERENCE_SECONDS} s; 6 to 30 s are best."
        )
    return torch.from_numpy(samples).clamp(-1, 1)
