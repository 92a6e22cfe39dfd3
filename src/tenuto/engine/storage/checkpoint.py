"""Finding and reading checkpoints. Each file is verified before it is read."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from tenuto.engine.storage.state_file import load_state
from tenuto.errors import DamagedCheckpointError, InputError
from tenuto.files import file_sha256, read_json_object

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "model.safetensors"
TRAINING = "training.safetensors"
TENSOR_FILES = (WEIGHTS, TRAINING)


class Checkpoint:
    """A `step-N` folder. Weights are named `part.tensor`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        try:
            manifest = read_json_object(self.path / MANIFEST)
        except InputError as error:
            raise DamagedCheckpointError(str(error)) from error
        version = manifest.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path / MANIFEST}: format version {version}, but this Tenuto reads up to "
                f"version {FORMAT_VERSION}. Upgrade Tenuto."
            )
        if manifest.pop("own_sha256", None) != sha256_of_json(manifest):
            raise self._damaged(MANIFEST)
        self.step: int = manifest["step"]
        self.finished_stages: list[str] = manifest["finished_stages"]
        self.metadata: dict[str, Any] = manifest["metadata"]
        self.data_edition: int = manifest.get("data_edition", 0)
        self.counts_editions = "data_edition" in manifest
        self._unverified: dict[str, str] = manifest["sha256"]

    @classmethod
    def latest(cls, run: Path, at_most: int | None = None) -> "Checkpoint | None":
        """A run's newest intact checkpoint up to step `at_most`. None if it has no training.

        One whose training state was deleted to save space still counts.
        """

        def check(found: Checkpoint) -> Checkpoint:
            return found.verified() if (found.path / TRAINING).exists() else found.with_weights()

        return _newest(Path(run), check, at_most)

    def verified(self) -> "Checkpoint":
        """Itself, once every file has matched its checksum."""
        for name in TENSOR_FILES:
            self._verified(name)
        return self

    def with_weights(self) -> "Checkpoint":
        """Itself, once its weights have matched their checksum."""
        self._verified(WEIGHTS)
        return self

    def weights(self) -> dict[str, Tensor]:
        return load_file(self._verified(WEIGHTS))

    def training_state(self) -> dict[str, Any]:
        return load_state(self._verified(TRAINING))

    def _verified(self, name: str) -> Path:
        path = self.path / name
        if name in self._unverified:
            if not path.is_file() or file_sha256(path) != self._unverified[name]:
                raise self._damaged(name)
            del self._unverified[name]
        return path

    def _damaged(self, name: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"{self.path / name}: missing or damaged, by its checksum.")


def _newest(
    run: Path,
    check: Callable[[Checkpoint], Checkpoint],
    at_most: int | None = None,
    before_passing: Callable[[int, Path, DamagedCheckpointError], None] = lambda *_: None,
) -> Checkpoint | None:
    saved = by_step(run / "checkpoints")
    steps = sorted((step for step in saved if at_most is None or step <= at_most), reverse=True)
    for step in steps:
        try:
            return check(Checkpoint(saved[step]))
        except DamagedCheckpointError as error:
            before_passing(step, saved[step], error)
            logger.warning("%s Falling back to the one before.", error)
    # Step 0 holds no training, so a run that had only that loses nothing by starting over.
    if any(steps):
        raise DamagedCheckpointError(
            f"{run}: every checkpoint is damaged. Restore one, or train in a new folder."
        )
    return None


def newest_weights(run: Path, steps_trained: int) -> Checkpoint | None:
    """The newest with intact weights. Step 0 never stands in for training that is lost."""
    found = _newest(run, Checkpoint.with_weights)
    if found and not found.step and (steps_trained or any(by_step(run / "checkpoints"))):
        raise DamagedCheckpointError(
            f"{run}: no checkpoint with trained weights is intact. Restore one, or give "
            f"{found.path} for the weights that the run began with."
        )
    return found


def newest_whole(run: Path, at_most: int) -> Checkpoint | None:
    """The newest up to step `at_most` that training can go on from."""
    return _newest(run, Checkpoint.verified, at_most)


def to_resume(run: Path) -> Checkpoint | None:
    """The newest whole one, unless resuming from it would take good weights out of the run."""

    def refuse_to_lose(step: int, path: Path, error: DamagedCheckpointError) -> None:
        # An accident to the newest alone is survived: that one is kept in `abandoned`.
        is_accident = step == max(by_step(path.parent)) and (path / TRAINING).exists()
        if step and not is_accident and _may_have_weights(path):
            raise DamagedCheckpointError(
                f"{error} The run cannot resume without losing the weights there. Restore the "
                f"file, or start a new run from this one: --from {run} --out NEW."
            ) from error

    return _newest(run, Checkpoint.verified, None, refuse_to_lose)


def _may_have_weights(path: Path) -> bool:
    """Without a manifest nothing shows them to be damaged."""
    try:
        checkpoint = Checkpoint(path)
    except DamagedCheckpointError:
        return (path / WEIGHTS).is_file()
    try:
        checkpoint.with_weights()
    except DamagedCheckpointError:
        return False
    return True


def sha256_of_json(value: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def by_step(folder: Path) -> dict[int, Path]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return {int(name[1]): folder / name[0] for name in names if name}
