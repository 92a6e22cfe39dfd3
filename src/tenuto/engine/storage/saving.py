"""Saving a run and going back to what was saved. Every rank calls, and the first writes."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tenuto.engine.guard.health import Trouble
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime.clock import Clock
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.storage.checkpoint import Checkpoint, newest_whole
from tenuto.engine.storage.folder import RunFolder
from tenuto.engine.storage.metrics import MetricsLog
from tenuto.engine.storage.state import TrainingState
from tenuto.errors import DamagedCheckpointError, DiskError, InputError, listed
from tenuto.terminal import doing

logger = logging.getLogger(__name__)

_FAILED_SAVES_ALLOWED = 3
_RETRY_SECONDS = 5


@dataclass
class Checkpointer:
    """Calls `announce` once for each checkpoint that `save` or `save_if_due` completes."""

    folder: RunFolder
    settings: TrainerSettings
    state: TrainingState
    metrics: MetricsLog
    ranks: Ranks
    clock: Clock
    announce: Callable[[Path], None]

    def __post_init__(self) -> None:
        self._saved_at, self._failed_saves = 0.0, 0
        self._saved_best: tuple[int | None, float | None] = (None, None)
        self._saved_metrics: Mapping[str, Any] | None = None
        self._unfinished: tuple[Progress, Future[None]] | None = None

    def resume(self, progress_only: bool) -> bool:
        """Load the newest intact checkpoint, if there is one. It writes nothing."""
        checkpoint = self._agreed(lambda: self.folder.checkpoint_to_resume(take=True))
        if checkpoint is None:
            return False
        restore = self.state.restore_progress if progress_only else self.state.restore
        saved = restore(checkpoint, self.ranks)
        self._saved_metrics, self._saved_at = saved["metrics"], self.state.progress.seconds
        logger.info("Resuming from %s", checkpoint.path)
        if (before := len(saved["ranks"])) != (now := self.ranks.size):
            logger.info(
                "Changed devices from %d to %d, and the effective batch with it", before, now
            )
        return True

    def go_back(self, limit: int) -> bool:
        """Load the newest intact one up to step `limit`, or else the oldest after it, if any."""
        for at_most in [limit, *(step for step in self.saved_steps() if step > limit)]:
            # Each damaged one has been warned of by name.
            with suppress(DamagedCheckpointError):
                if found := self._agreed(partial(newest_whole, self.folder.path, at_most)):
                    break
        else:
            return False
        self._saved_metrics = self.state.restore(found, self.ranks)["metrics"]
        return True

    def discard_what_follows(self, spare: int | None = None) -> None:
        """Take back the checkpoints and metrics from after the present step."""
        progress = self.state.progress
        if self.ranks.is_first:
            self.folder.checkpoints.abandon_after(progress.step, spare)
        self.metrics.begin(self._saved_metrics, progress.step)
        # An old checkpoint's best may have been pruned since.
        saved, earlier = self.saved_steps(), progress.course.earlier_best
        if progress.best_step not in saved:
            progress.best_is_stale = progress.best_step is not None and earlier in saved
            progress.best_step = earlier if progress.best_is_stale else None
            progress.best_value = None
        self._saved_best = (progress.best_step, progress.best_value)

    def saved_steps(self) -> list[int]:
        own = self.folder.checkpoints.steps() if self.ranks.is_first else []
        return self.ranks.share("steps", own)[0]

    def save(self, essential: bool = False) -> Path | None:
        """Waits for the disk. None if it was full and the checkpoint is not essential."""
        self.collect(wait=True)
        self._saved_at = began = self.clock.agree(self.state.progress)
        with doing("Saving a checkpoint"):
            path = self.write(essential)
        if path:
            self.folder.refresh_summary(self.state.progress)
            self.clock.note_closing_cost("checkpoint", self.clock.now() - began)
            self.announce(path)
        self.clock.agree(self.state.progress)
        return path

    def save_if_due(self) -> None:
        progress, settings = self.state.progress, self.settings
        # A short, slow run would otherwise have only step 0 to roll back to.
        longest_gap = (settings.minutes or math.inf) * 60 / 8
        is_overdue = progress.seconds - self._saved_at > longest_gap
        if not is_overdue and progress.step % settings.checkpoint_every:
            return
        choice = settings.save_in_background
        if self.state.hardware.device.type == "cuda" if choice == "auto" else choice:
            self._save_in_the_background()
        else:
            self.save()

    def write(self, essential: bool = False) -> Path | None:
        """As `save`, but nobody is told."""
        progress, state = self.state.progress, self._healthy_state()
        while True:
            try:
                with self.ranks.together("save"):
                    self._begin_writing(state)()
            except DiskError as error:
                self._note_failure(error)
                if not essential:
                    progress.best_step, progress.best_value = self._saved_best
                    return None
                time.sleep(_RETRY_SECONDS)
            else:
                return self._note_success(progress)

    def _save_in_the_background(self) -> None:
        self.collect(wait=True)
        self._saved_at = self.clock.agree(self.state.progress)
        state = self._healthy_state()
        try:
            with self.ranks.together("save"):
                rest = self._begin_writing(state)
        except DiskError as error:
            self._note_failure(error)
        else:
            thread = ThreadPoolExecutor(1, "checkpoint")
            self._unfinished = replace(self.state.progress), thread.submit(rest)
            thread.shutdown(wait=False)
        self.clock.agree(self.state.progress)

    def collect(self, wait: bool) -> None:
        """Take note of a checkpoint that was completed in the background."""
        if self._unfinished is None:
            return
        progress, job = self._unfinished
        if not wait and not all(self.ranks.share("saving", job.done())):
            return
        try:
            with self.ranks.together("saved"):
                job.result()
        except DiskError as error:
            self._note_failure(error)
            return
        finally:
            # After an interrupt it is still running, and `close` waits for it.
            if job.done():
                self._unfinished = None
        self.announce(self._note_success(progress))
        # Whoever waits is about to save or to roll back, and so to outdate the summary.
        if not wait:
            self.folder.refresh_summary(self.state.progress)

    def close(self) -> None:
        """A run that fails still completes its last checkpoint. This needs no other rank."""
        if self._unfinished and (error := self._unfinished[1].exception()):
            logger.warning("The last checkpoint is lost: %s", error)

    def _healthy_state(self) -> dict[str, Any]:
        if spoiled := max(self.ranks.share("finite", self.state.non_finite()), key=len):
            last_healthy_step = self.state.progress.step - 1
            raise Trouble(f"{listed(spoiled, 3)} stopped being finite", last_healthy_step)
        return self.state.state_dict(self.ranks)

    def _begin_writing(self, state: Mapping[str, Any]) -> Callable[[], None]:
        """Returns the rest of the work, which reads nothing of the run."""
        if not self.ranks.is_first:
            return lambda: None
        store, settings = self.folder.checkpoints, self.settings
        progress = self.state.progress
        protected = [progress.best_step, progress.course.earlier_end, progress.course.earlier_best]
        state = {**state, "metrics": self.metrics.state_dict()}
        complete = store.begin_writing(self.state.weights(), state, self.state.description())

        def rest() -> None:
            complete()
            store.prune(settings.keep_checkpoints, protected, settings.checkpoints_gb * 1e9)

        return rest

    def _note_failure(self, error: DiskError) -> None:
        self._failed_saves += 1
        if self._failed_saves > _FAILED_SAVES_ALLOWED:
            raise error
        logger.warning("%s Earlier checkpoints are intact.", error)

    def _note_success(self, saved: Progress) -> Path:
        self._failed_saves = 0
        self._saved_best = (saved.best_step, saved.best_value)
        return self.folder.path / "checkpoints" / f"step-{saved.step}"

    def _agreed(self, find: Callable[[], Checkpoint | None]) -> Checkpoint | None:
        with self.ranks.together("find"):
            checkpoint = find()
        if len(set(self.ranks.share("found", checkpoint and checkpoint.step))) > 1:
            raise InputError(
                f"{self.folder.path}: the ranks see different checkpoints. "
                "Put the run folder on a file system that all machines share."
            )
        return checkpoint
