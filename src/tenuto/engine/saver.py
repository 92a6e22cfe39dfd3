"""When a run saves a checkpoint, and whether training waits for it."""

import math
from collections.abc import Callable
from pathlib import Path

from tenuto.engine.clock import Clock
from tenuto.engine.keeper import Keeper
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.training_state import TrainingState
from tenuto.terminal import doing


class Saver:
    """Calls `announce` once for each checkpoint, when it is complete on the disk."""

    def __init__(
        self,
        keeper: Keeper,
        settings: TrainerSettings,
        state: TrainingState,
        clock: Clock,
        refresh_summary: Callable[[], None],
        announce: Callable[[Path], None],
    ) -> None:
        self._keeper = keeper
        self._state = state
        self._clock = clock
        self._refresh_summary = refresh_summary
        self._announce = announce
        self._every = settings.checkpoint_every
        # A short, slow run would otherwise have only step 0 to roll back to.
        self._longest_gap_seconds = (settings.minutes or math.inf) * 60 / 8
        choice = settings.save_in_background
        self._in_background = state.hardware.device.type == "cuda" if choice == "auto" else choice
        self.saved_at = 0.0

    def save(self, essential: bool) -> Path | None:
        """Waits for the disk. None if it was full and the checkpoint is not essential."""
        self.wait()
        self.saved_at = began = self._clock.agree(self._state.progress)
        with doing("Saving a checkpoint"):
            path = self._keeper.save(essential)
        if path:
            self._refresh_summary()
            self._clock.note_closing_cost("checkpoint", self._clock.now() - began)
            self._announce(path)
        self._clock.agree(self._state.progress)
        return path

    def save_if_due(self) -> None:
        progress = self._state.progress
        overdue = progress.seconds - self.saved_at > self._longest_gap_seconds
        if not overdue and progress.step % self._every:
            return
        if not self._in_background:
            self.save(essential=False)
            return
        self.wait()
        self.saved_at = self._clock.agree(progress)
        self._keeper.begin_saving()
        self._clock.agree(progress)

    def poll(self) -> None:
        """Take note of a checkpoint that was completed in the background."""
        if path := self._keeper.collect(wait=False):
            self._announce(path)
            self._refresh_summary()

    def wait(self) -> None:
        if path := self._keeper.collect(wait=True):
            self._announce(path)
