"""Checkpoint folders: written whole or not at all, and verified when read."""

import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tenuto.engine.retention import steps_to_remove
from tenuto.engine.state_file import load_state, save_state, save_tensors
from tenuto.errors import DamagedCheckpointError, DiskError, InputError
from tenuto.files import read_json_object, write_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_WEIGHTS = "model.safetensors"
_TRAINING = "training.safetensors"
_TENSOR_FILES = (_WEIGHTS, _TRAINING)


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
        if manifest.pop("own_sha256", None) != _sha256_of_json(manifest):
            raise self._damaged(MANIFEST)
        self.step: int = manifest["step"]
        self.finished_stages: list[str] = manifest["finished_stages"]
        self.metadata: dict[str, Any] = manifest["metadata"]
        self._unverified: dict[str, str] = manifest["sha256"]

    @classmethod
    def latest(cls, run: Path, at_most: int | None = None) -> "Checkpoint | None":
        """A run's newest intact checkpoint up to step `at_most`. None if it has no training.

        One whose training state was deleted to save space still counts.
        """

        def check(found: Checkpoint) -> Checkpoint:
            return found.verified() if (found.path / _TRAINING).exists() else found.with_weights()

        return _newest(Path(run), check, at_most)

    def verified(self) -> "Checkpoint":
        """Itself, once every file has matched its checksum."""
        for name in _TENSOR_FILES:
            self._verified(name)
        return self

    def with_weights(self) -> "Checkpoint":
        """Itself, once its weights have matched their checksum."""
        self._verified(_WEIGHTS)
        return self

    def weights(self) -> dict[str, Tensor]:
        return load_file(self._verified(_WEIGHTS))

    def training_state(self) -> dict[str, Any]:
        return load_state(self._verified(_TRAINING))

    def _verified(self, name: str) -> Path:
        path = self.path / name
        if name in self._unverified:
            if not path.is_file() or _sha256(path) != self._unverified[name]:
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
    saved = _by_step(run / "checkpoints")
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
    if found and not found.step and (steps_trained or any(_by_step(run / "checkpoints"))):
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
        is_accident = step == max(_by_step(path.parent)) and (path / _TRAINING).exists()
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
        return (path / _WEIGHTS).is_file()
    try:
        checkpoint.with_weights()
    except DamagedCheckpointError:
        return False
    return True


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256_of_json(value: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _by_step(folder: Path) -> dict[int, Path]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return {int(name[1]): folder / name[0] for name in names if name}


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _flush(path: Path) -> None:
    """Make a file, or a folder's list of names, survive a power cut."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class CheckpointStore:
    """Writes beside the `checkpoints` folder and renames, so it holds complete ones only."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"
        self._scratch = run / ".saving"
        self._abandoned = run / "abandoned"
        self._folder.mkdir(exist_ok=True)
        self._clear_scratch()

    def steps(self) -> list[int]:
        return sorted(_by_step(self._folder))

    def write(
        self,
        weights: Mapping[str, Tensor],
        training_state: Mapping[str, Any],
        description: Mapping[str, Any],
    ) -> Path:
        return self.begin_writing(weights, training_state, description)()

    def begin_writing(
        self,
        weights: Mapping[str, Tensor],
        training_state: Mapping[str, Any],
        description: Mapping[str, Any],
    ) -> Callable[[], Path]:
        """Hand the tensors to the system, after which they may change.

        The function returned does the slow rest, in any thread. Until then, leave the store alone.
        """
        draft, final = self._scratch / "new", self._folder / f"step-{description['step']}"
        with self._cleared_if_it_fails(final):
            draft.mkdir(parents=True)
            save_state(draft / _TRAINING, training_state)
            save_tensors(draft / _WEIGHTS, weights, {})
        return partial(self._complete, draft, final, deepcopy(description))

    def _complete(self, draft: Path, final: Path, description: Mapping[str, Any]) -> Path:
        with self._cleared_if_it_fails(final):
            with ThreadPoolExecutor() as pool:
                flushes = [pool.submit(_flush, draft / name) for name in _TENSOR_FILES]
                hashes = {name: pool.submit(_sha256, draft / name) for name in _TENSOR_FILES}
            for job in flushes:
                job.result()
            checksums = {name: job.result() for name, job in hashes.items()}
            manifest = {"format_version": FORMAT_VERSION, "sha256": checksums, **description}
            write_json(draft / MANIFEST, manifest | {"own_sha256": _sha256_of_json(manifest)})
            for path in (draft / MANIFEST, draft):
                _flush(path)
            if final.exists():
                self._rescue_additions(final)
                (self._scratch / "replaced").mkdir()
                final.rename(self._scratch / "replaced" / final.name)
            draft.rename(final)
            _flush(self._folder)
        self._clear_scratch()
        return final

    @contextmanager
    def _cleared_if_it_fails(self, final: Path) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._clear_scratch()
            if isinstance(error, OSError | SafetensorError):
                raise DiskError(
                    f"{final} could not be written ({error}). Free some space on that disk."
                ) from error
            raise

    def prune(self, keep_latest: int, best_step: int | None, budget_bytes: float) -> None:
        sizes = {step: folder_bytes(path) for step, path in _by_step(self._folder).items()}
        # The trail never takes the room that the next two checkpoints need.
        room = sum(sizes.values()) + shutil.disk_usage(self._folder).free - 2 * max(sizes.values())
        for step in steps_to_remove(sizes, keep_latest, [best_step], min(budget_bytes, room)):
            self._remove(self._folder / f"step-{step}")

    def abandon_after(self, step: int, spare: int | None = None) -> None:
        """Take later checkpoints out of the run. The newest and `spare` move to `abandoned`."""
        later = {at: path for at, path in _by_step(self._folder).items() if at > step}
        for at, path in _by_step(self._abandoned).items() if later else ():
            if at != spare:
                self._remove(path)
        for at in sorted(later, reverse=True):
            if at in (max(later), spare) and not (self._abandoned / later[at].name).exists():
                try:
                    self._abandoned.mkdir(exist_ok=True)
                    later[at].rename(self._abandoned / later[at].name)
                except OSError as error:
                    logger.warning("%s is removed: it could not be moved (%s).", later[at], error)
            self._remove(later[at])

    def _remove(self, path: Path) -> None:
        if path.exists():
            self._rescue_additions(path)
            path.rename(self._scratch)
            shutil.rmtree(self._scratch)

    def _rescue_additions(self, checkpoint: Path) -> None:
        """What the user put into a checkpoint's folder does not go with it."""
        own = (MANIFEST, *_TENSOR_FILES, ".DS_Store")
        if added := [path for path in checkpoint.iterdir() if path.name not in own]:
            self._abandoned.mkdir(exist_ok=True)
            kept = Path(tempfile.mkdtemp(prefix=f"from-{checkpoint.name}-", dir=self._abandoned))
            for path in added:
                path.rename(kept / path.name)
            logger.warning("What was added to %s is moved to %s.", checkpoint, kept)

    def _clear_scratch(self) -> None:
        # A death between the two renames that replace a checkpoint leaves the old one here.
        for displaced in _by_step(self._scratch / "replaced").values():
            if not (self._folder / displaced.name).exists():
                displaced.rename(self._folder / displaced.name)
        if self._scratch.exists():
            shutil.rmtree(self._scratch)
