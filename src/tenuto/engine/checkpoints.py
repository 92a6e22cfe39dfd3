"""Checkpoint folders: written whole or not at all, and verified when read."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from tenuto.engine.state_file import load_state, save_state, save_tensors
from tenuto.errors import InputError
from tenuto.files import read_json_object, write_json

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_WEIGHTS = "model.safetensors"
_TRAINING = "training.safetensors"


class Checkpoint:
    """A `step-N` folder. Weights are named `part.tensor`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        manifest = read_json_object(self.path / MANIFEST)
        if manifest.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path / MANIFEST}: format version {manifest.get('format_version')}, but "
                f"this Tenuto reads version {FORMAT_VERSION}. Upgrade Tenuto."
            )
        try:
            self.step: int = manifest["step"]
            self.finished_stages: list[str] = manifest["finished_stages"]
            self.metadata: dict[str, Any] = manifest["metadata"]
            self._checksums: dict[str, str] = manifest["sha256"]
        except KeyError as error:
            raise InputError(
                f"{self.path / MANIFEST}: {error} is missing. Use another checkpoint."
            ) from error

    @classmethod
    def latest(cls, run: Path) -> "Checkpoint | None":
        """The newest checkpoint of a run folder."""
        saved = _by_step(Path(run) / "checkpoints")
        return cls(saved[max(saved)]) if saved else None

    def weights(self) -> dict[str, Tensor]:
        return load_file(self._verified(_WEIGHTS))

    def training_state(self) -> dict[str, Any]:
        return load_state(self._verified(_TRAINING))

    def _verified(self, name: str) -> Path:
        path = self.path / name
        if not path.is_file() or _sha256(path) != self._checksums.get(name):
            raise InputError(
                f"{path}: missing or damaged (its checksum differs). Move {self.path.name} out of "
                "the run to use the checkpoint before it."
            )
        return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _by_step(folder: Path) -> dict[int, Path]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return {int(name[1]): folder / name[0] for name in names if name}


class CheckpointWriter:
    """Writes beside the `checkpoints` folder and renames, so it holds complete ones only."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"
        self._scratch = run / ".saving"
        self._folder.mkdir(exist_ok=True)
        # A death between the two renames that replace a checkpoint leaves the old one here.
        for displaced in _by_step(self._scratch / "replaced").values():
            if not (self._folder / displaced.name).exists():
                displaced.rename(self._folder / displaced.name)
        self._clear_scratch()

    def write(
        self,
        step: int,
        weights: Mapping[str, Tensor],
        training_state: Mapping[str, Any],
        description: Mapping[str, Any],
    ) -> Path:
        self._clear_scratch()
        draft, final = self._scratch / "new", self._folder / f"step-{step}"
        draft.mkdir(parents=True)
        save_tensors(draft / _WEIGHTS, weights, {})
        save_state(draft / _TRAINING, training_state)
        checksums = {name: _sha256(draft / name) for name in (_WEIGHTS, _TRAINING)}
        write_json(
            draft / MANIFEST,
            {"format_version": FORMAT_VERSION, "step": step, "sha256": checksums, **description},
        )
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if final.exists():
            (self._scratch / "replaced").mkdir()
            final.rename(self._scratch / "replaced" / final.name)
        draft.rename(final)
        self._clear_scratch()
        return final

    def prune(self, keep_latest: int, best_step: int | None) -> None:
        for step, path in sorted(_by_step(self._folder).items())[:-keep_latest]:
            if step != best_step:
                path.rename(self._scratch)
                self._clear_scratch()

    def _clear_scratch(self) -> None:
        if self._scratch.exists():
            shutil.rmtree(self._scratch)
