"""Writing checkpoints, whole or not at all, and choosing which to keep."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from tenuto.busy_files import is_busy, once_free
from tenuto.engine.storage.checkpoint import (
    FORMAT_VERSION,
    MANIFEST,
    TENSOR_FILES,
    TRAINING,
    WEIGHTS,
    by_step,
    sha256_of_json,
)
from tenuto.engine.storage.state_file import save_state, save_tensors
from tenuto.errors import DiskError
from tenuto.files import file_sha256, flush, write_json

logger = logging.getLogger(__name__)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class CheckpointStore:
    """Writes beside the `checkpoints` folder and renames, so it holds complete ones only."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"
        self._scratch = run / ".saving"
        self._abandoned = run / "abandoned"
        self._folder.mkdir(exist_ok=True)
        self._clear_scratch()

    def steps(self) -> list[int]:
        return sorted(by_step(self._folder))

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
            save_state(draft / TRAINING, training_state)
            save_tensors(draft / WEIGHTS, weights, {})
        return partial(self._complete, draft, final, deepcopy(description))

    def _complete(self, draft: Path, final: Path, description: Mapping[str, Any]) -> Path:
        with self._cleared_if_it_fails(final):
            with ThreadPoolExecutor() as pool:
                flushes = [pool.submit(flush, draft / name) for name in TENSOR_FILES]
                hashes = {name: pool.submit(file_sha256, draft / name) for name in TENSOR_FILES}
            for job in flushes:
                job.result()
            checksums = {name: job.result() for name, job in hashes.items()}
            manifest = {"format_version": FORMAT_VERSION, "sha256": checksums, **description}
            write_json(draft / MANIFEST, manifest | {"own_sha256": sha256_of_json(manifest)})
            for path in (draft / MANIFEST, draft):
                flush(path)
            if final.exists():
                self._rescue_additions(final)
                (self._scratch / "replaced").mkdir()
                once_free(final.rename, self._scratch / "replaced" / final.name)
            once_free(draft.rename, final)
            flush(self._folder)
        self._clear_scratch()
        return final

    @contextmanager
    def _cleared_if_it_fails(self, final: Path) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._clear_scratch()
            if isinstance(error, OSError | SafetensorError):
                fix = "Close what uses it" if is_busy(error) else "Free some space on that disk"
                raise DiskError(f"{final} could not be written ({error}). {fix}.") from error
            raise

    def prune(
        self, keep_latest: int, protected: Collection[int | None], budget_bytes: float
    ) -> None:
        sizes = {step: folder_bytes(path) for step, path in by_step(self._folder).items()}
        # The trail never takes the room that the next two checkpoints need.
        room = sum(sizes.values()) + shutil.disk_usage(self._folder).free - 2 * max(sizes.values())
        for step in steps_to_remove(sizes, keep_latest, protected, min(budget_bytes, room)):
            try:
                self._remove(self._folder / f"step-{step}")
            except PermissionError as error:
                if not is_busy(error):
                    raise
                logger.warning("A program has step-%d open, so it stays for now (%s).", step, error)
                return

    def abandon_after(self, step: int, spare: int | None = None) -> None:
        """Take later checkpoints out of the run. The newest and `spare` move to `abandoned`."""
        later = {at: path for at, path in by_step(self._folder).items() if at > step}
        for at, path in by_step(self._abandoned).items() if later else ():
            if at != spare:
                self._remove(path)
        for at in sorted(later, reverse=True):
            if at in (max(later), spare) and not (self._abandoned / later[at].name).exists():
                try:
                    self._abandoned.mkdir(exist_ok=True)
                    once_free(later[at].rename, self._abandoned / later[at].name)
                except OSError as error:
                    logger.warning("%s is removed: it could not be moved (%s).", later[at], error)
            self._remove(later[at])

    def _remove(self, path: Path) -> None:
        if path.exists():
            self._rescue_additions(path)
            once_free(path.rename, self._scratch)
            once_free(shutil.rmtree, self._scratch)

    def _rescue_additions(self, checkpoint: Path) -> None:
        """What the user put into a checkpoint's folder does not go with it."""
        own = (MANIFEST, *TENSOR_FILES, ".DS_Store", "desktop.ini")
        if added := [path for path in checkpoint.iterdir() if path.name not in own]:
            self._abandoned.mkdir(exist_ok=True)
            kept = Path(tempfile.mkdtemp(prefix=f"from-{checkpoint.name}-", dir=self._abandoned))
            for path in added:
                path.rename(kept / path.name)
            logger.warning("What was added to %s is moved to %s.", checkpoint, kept)

    def _clear_scratch(self) -> None:
        # A death between the two renames that replace a checkpoint leaves the old one here.
        for displaced in by_step(self._scratch / "replaced").values():
            if not (self._folder / displaced.name).exists():
                once_free(displaced.rename, self._folder / displaced.name)
        if self._scratch.exists():
            once_free(shutil.rmtree, self._scratch)


def steps_to_remove(
    sizes: Mapping[int, int], keep_latest: int, protected: Collection[int | None], budget: float
) -> list[int]:
    """Thin the older checkpoints to a trail whose gaps grow with age, within `budget` bytes.

    `sizes` maps steps to bytes. The latest and the `protected` steps stay whatever the budget.
    """
    kept = sorted(sizes)
    removed: list[int] = []
    while True:
        # The gap that a removal would leave, over its age. The oldest goes only for the budget.
        costs = {
            step: (kept[at + 1] - kept[at - 1]) / (kept[-1] - step) if at else float("inf")
            for at, step in enumerate(kept[:-keep_latest])
            if step not in protected
        }
        if not costs:
            return removed
        cheapest = min(costs, key=costs.__getitem__)
        if costs[cheapest] > 1 and sum(sizes[step] for step in kept) <= budget:
            return removed
        kept.remove(cheapest)
        removed.append(cheapest)
