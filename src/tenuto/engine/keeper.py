"""Keeping a run on disk: resuming, saving, rolling back. Every rank calls; the first writes."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tenuto.engine import guard
from tenuto.engine.checkpoints import Checkpoint, newest_whole
from tenuto.engine.distributed import Ranks
from tenuto.engine.guard import Trouble
from tenuto.engine.metrics import MetricsLog
from tenuto.engine.progress import Progress
from tenuto.engine.run_folder import RunFolder
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.training_state import TrainingState
from tenuto.errors import DamagedCheckpointError, DiskError, InputError, TrainingFailedError, listed

logger = logging.getLogger(__name__)

_FAILED_SAVES_ALLOWED = 3
_RETRY_SECONDS = 5


class Keeper:
    def __init__(
        self, folder: RunFolder, settings: TrainerSettings, state: TrainingState, ranks: Ranks
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._state = state
        self._ranks = ranks
        self._failed_saves = 0
        self._saved_best: tuple[int | None, float | None] = (None, None)
        self._saved_metrics: Mapping[str, Any] | None = None
        self._unfinished: tuple[Progress, Future[None]] | None = None
        self.metrics: MetricsLog | None = None

    def resume(self, progress_only: bool) -> bool:
        """Load the newest intact checkpoint, if there is one. It writes nothing."""
        checkpoint = self._agreed_checkpoint(None)
        if checkpoint:
            restore = self._state.restore_progress if progress_only else self._state.restore
            saved = restore(checkpoint, self._ranks)
            self._saved_metrics = saved["metrics"]
            logger.info("Resuming from %s", checkpoint.path)
            if len(saved["ranks"]) != self._ranks.size:
                logger.info(
                    "Changed devices from %d to %d, and the effective batch with it",
                    len(saved["ranks"]),
                    self._ranks.size,
                )
        return checkpoint is not None

    def begin(self, spare: int | None = None) -> None:
        """Take back what the folder holds from after the present step."""
        progress = self._state.progress
        if self._ranks.is_first:
            self._folder.checkpoints.abandon_after(progress.step, spare)
            self.metrics = MetricsLog(self._folder.path, self._saved_metrics, progress.step)
        # An old checkpoint's best may have been pruned since.
        if progress.best_step not in self._saved_steps():
            progress.best_step, progress.best_value = None, None
        self._saved_best = (progress.best_step, progress.best_value)

    def _saved_steps(self) -> list[int]:
        own = self._folder.checkpoints.steps() if self._ranks.is_first else []
        return self._ranks.share("steps", own)[0]

    def _checkpoint_before(self, limit: int) -> Checkpoint | None:
        """The newest intact one up to step `limit`, or else the oldest after it."""
        for at_most in [limit, *(step for step in self._saved_steps() if step > limit)]:
            # Each damaged one has been warned of by name.
            with suppress(DamagedCheckpointError):
                if checkpoint := self._agreed_checkpoint(at_most):
                    return checkpoint
        return None

    def write_summary(self, status: str, stop_reason: str | None) -> None:
        if self._ranks.is_first:
            self._folder.write_summary(status, self._state.progress, stop_reason)

    def save(self, essential: bool) -> Path | None:
        """None if the disk was full and the run can go on without this checkpoint."""
        progress, state = self._state.progress, self._healthy_state()
        while True:
            try:
                with self._ranks.together("save"):
                    self._begin_writing(state)()
            except DiskError as error:
                self._note_failure(error)
                if not essential:
                    progress.best_step, progress.best_value = self._saved_best
                    return None
                time.sleep(_RETRY_SECONDS)
            else:
                return self._note_success(progress)

    def begin_saving(self) -> None:
        """Leave the slow part to a thread. `collect` it before the next save or a rollback."""
        state = self._healthy_state()
        try:
            with self._ranks.together("save"):
                rest = self._begin_writing(state)
        except DiskError as error:
            self._note_failure(error)
        else:
            thread = ThreadPoolExecutor(1, "checkpoint")
            self._unfinished = replace(self._state.progress), thread.submit(rest)
            thread.shutdown(wait=False)

    def collect(self, wait: bool) -> Path | None:
        """The checkpoint that `begin_saving` began, once, when it is on the disk."""
        if self._unfinished is None:
            return None
        progress, job = self._unfinished
        if not wait and not all(self._ranks.share("saving", job.done())):
            return None
        try:
            with self._ranks.together("saved"):
                job.result()
        except DiskError as error:
            self._note_failure(error)
            return None
        finally:
            # After an interrupt it is still running, and `close` waits for it.
            if job.done():
                self._unfinished = None
        return self._note_success(progress)

    def close(self) -> None:
        """A run that fails still completes its last checkpoint. This needs no other rank."""
        if self._unfinished and (error := self._unfinished[1].exception()):
            logger.warning("The last checkpoint is lost: %s", error)

    def _healthy_state(self) -> dict[str, Any]:
        if spoiled := max(self._ranks.share("finite", self._state.non_finite()), key=len):
            last_healthy_step = self._state.progress.step - 1
            raise Trouble(f"{listed(spoiled, 3)} stopped being finite", last_healthy_step)
        return self._state.state_dict(self._ranks)

    def _begin_writing(self, state: Mapping[str, Any]) -> Callable[[], None]:
        """Returns the rest of the work, which reads nothing of the run."""
        if self.metrics is None:
            return lambda: None
        store, settings = self._folder.checkpoints, self._settings
        best_step = self._state.progress.best_step
        state = {**state, "metrics": self.metrics.state_dict()}
        complete = store.begin_writing(self._state.weights(), state, self._state.description())

        def rest() -> None:
            complete()
            store.prune(settings.keep_checkpoints, best_step, settings.checkpoints_gb * 1e9)

        return rest

    def _note_failure(self, error: DiskError) -> None:
        self._failed_saves += 1
        if self._failed_saves > _FAILED_SAVES_ALLOWED:
            raise error
        logger.warning("%s Earlier checkpoints are intact.", error)

    def _note_success(self, saved: Progress) -> Path:
        self._failed_saves = 0
        self._saved_best = (saved.best_step, saved.best_value)
        return self._folder.path / "checkpoints" / f"step-{saved.step}"

    def roll_back(self, trouble: Trouble) -> str:
        """Return to a checkpoint from before the trouble and change something, or give up."""
        state = self._state
        before = state.progress
        recovery = before.recovery
        guard.begin_try(recovery, before.step)
        what = f"At step {before.step}, {trouble.description}"
        earlier_tries = recovery.rollbacks[len(recovery.rollbacks) - recovery.tries + 1 :]
        first_choice = earlier_tries[0]["to_step"] if earlier_tries else None
        limit = trouble.last_healthy_step
        if first_choice and 2 < recovery.tries <= self._settings.max_rollbacks:
            # Twice was not enough, so that checkpoint may already carry the trouble.
            limit = min(limit, first_choice - 1)
        if (checkpoint := self._checkpoint_before(limit)) is None:
            raise TrainingFailedError(f"{what}, and no intact checkpoint is left to go back to.")
        self._saved_metrics = state.restore(checkpoint, self._ranks)["metrics"]
        state.progress = replace(
            state.progress,
            seconds=before.seconds,
            skipped=before.skipped,
            recovery=recovery,
            early_stop=None,
        )
        self.begin(spare=first_choice)
        if recovery.tries > self._settings.max_rollbacks:
            raise self._give_up(what, [each["change"] for each in earlier_tries])
        change = guard.remedy(recovery, state.hardware)
        state.reseed(self._ranks)
        event = {
            "from_step": before.step,
            "to_step": checkpoint.step,
            "reason": trouble.description,
        }
        recovery.rollbacks.append(event | {"change": change})
        if self.metrics:
            self.metrics.write("rollback", state.progress, recovery.rollbacks[-1])
        logger.warning("%s. Rolling back to step %d, with %s.", what, checkpoint.step, change)
        # So that a resume from here knows what has been tried.
        self.save(essential=False)
        return trouble.description

    def _give_up(self, what: str, tried: list[str]) -> TrainingFailedError:
        recovery = self._state.progress.recovery
        # A resumed run starts from the user's own settings, with all its tries before it.
        recovery.tries, recovery.precision, recovery.rate_factor = 0, None, 1.0
        self.save(essential=False)
        good = [f"step-{step}" for step in self._saved_steps()]
        error = TrainingFailedError(
            f"{what}. Training gave up after {len(tried)} rollbacks"
            + (f" ({'; '.join(tried)})" if tried else "")
            + f". Good checkpoints in {self._folder.path / 'checkpoints'}: {listed(good[::-1])}. "
            "Check the clips and layers that train.log names, lower learning_rate, or accept a "
            "rising loss with watch_losses=false; the same command then resumes from the newest."
        )
        error.on_every_rank = True
        return error

    def _agreed_checkpoint(self, at_most: int | None) -> Checkpoint | None:
        with self._ranks.together("find"):
            if at_most is None:
                checkpoint = self._folder.checkpoint_to_resume(take=True)
            else:
                checkpoint = newest_whole(self._folder.path, at_most)
        if len(set(self._ranks.share("found", checkpoint and checkpoint.step))) > 1:
            raise InputError(
                f"{self._folder.path}: the ranks see different checkpoints. "
                "Put the run folder on a file system that all machines share."
            )
        return checkpoint
