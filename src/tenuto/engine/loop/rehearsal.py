"""Trying everything that a run will do, before it spends any time on training."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch

from tenuto.busy_files import once_free
from tenuto.engine.loop.measuring import measure
from tenuto.engine.loop.sizing import Sizing
from tenuto.engine.recipe.batches import Batches, Portion, largest_of, windows
from tenuto.engine.recipe.declarations import Recipe, Stage
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.distributed import ALONE
from tenuto.engine.storage.checkpoint import Checkpoint
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.storage.store import CheckpointStore, folder_bytes
from tenuto.engine.update.optimizers import LossScale
from tenuto.engine.update.updater import Updater
from tenuto.errors import ExportError, InputError, RecipeError, TenutoError

logger = logging.getLogger(__name__)

_WINDOWS_TRIED = 30
# A first step pays for kernels and allocating, so a quick one is timed again.
_QUICK_SECONDS = 3


@dataclass
class Findings:
    """By stage: the seconds a step takes, and the most items at once if memory limits that."""

    step_seconds: dict[str, float] = field(default_factory=dict)
    most_items: dict[str, int | None] = field(default_factory=dict)
    largest_batch: int = 1
    checkpoint_seconds: float = 0.0
    checkpoint_bytes: int = 0
    peak_bytes: int = 0


@contextmanager
def _rehearsing(what: str) -> Iterator[None]:
    try:
        yield
    except TenutoError:
        raise
    except Exception as error:
        if memory.is_out_of_memory(error):
            raise memory.BatchTooLargeError(
                f"Out of memory in the rehearsal of {what}. Nothing was trained. Free some "
                "memory, or take a smaller model or a device with more."
            ) from error
        raise RecipeError(
            f"The rehearsal of {what} failed, so the run would have too: {type(error).__name__}: "
            f"{error}. Nothing was trained; train.log has the traceback."
        ) from error


class Rehearsal:
    """Each rank rehearses by itself. Afterwards the training state is exactly as it was."""

    def __init__(self, recipe: Recipe, settings: TrainerSettings, state: TrainingState) -> None:
        self._recipe = recipe
        self._settings = settings
        self._state = state
        self._findings = Findings()
        self._learns = True

    def run(self, scratch: Path | None) -> Findings:
        """The rank that writes files gets a `scratch` folder, and also rehearses that."""
        try:
            self._rehearse(scratch)
        except (ExportError, RecipeError) as error:
            if not self._passes_without_learning(scratch):
                raise
            raise InputError(
                "learning_rate: the rehearsal's few steps wrecked the model, which works without "
                "them. Lower it, or whichever factor on it or loss weight you raised. Nothing was "
                "trained; train.log has the details."
            ) from error
        device = self._state.hardware.device
        self._findings.peak_bytes = memory.peak_bytes(device)
        memory.release(device)
        return self._findings

    def _passes_without_learning(self, scratch: Path | None) -> bool:
        self._learns = False
        try:
            self._rehearse(scratch)
        except TenutoError:
            return False
        return True

    def _rehearse(self, scratch: Path | None) -> None:
        state, progress = self._state, self._state.progress
        with state.undone_afterwards():
            for optimizer in state.optimizers.values():
                # No overflow, so that the optimizers really step.
                optimizer.scale = LossScale(LossScale.LOWEST)
            if self._recipe.on_data_change and not progress.has_met_the_data:
                with _rehearsing("the change of data"):
                    self._recipe.on_data_change(progress)
            for stage in self._recipe.stages_from(progress.stage):
                with _rehearsing(f"stage {stage.name!r}"):
                    state.set_modes(stage)
                    is_entered = stage.name == progress.stage and progress.stage_entered
                    if stage.on_enter and not (
                        is_entered or stage.name in progress.finished_stages
                    ):
                        stage.on_enter()
                    self._rehearse_stage(stage)
            if scratch:
                self._rehearse_evaluation()
                self._rehearse_files(scratch)

    def _rehearse_stage(self, stage: Stage) -> None:
        state, settings, data = self._state, self._settings, self._recipe.data_of(stage)
        updater = Updater(self._recipe, stage, state.optimizers, state.hardware)
        largest = largest_of(data, settings.seed)
        items = int(self._recipe.count(largest).get("items", 1))
        self._findings.largest_batch = max(self._findings.largest_batch, items)
        # Two batches take the path of any longer window.
        window = [largest] * min(settings.grad_accum_steps, 2, len(data))
        sizing = Sizing(updater, state, window, settings.memory_gb)
        updater.most_items = settings.micro_batch_size or sizing.most_items()
        ran: dict[str, set[str]] = {phase.name: set() for phase in stage.phases}

        def step(batches: Sequence[Any]) -> float:
            began = time.monotonic()
            # At a stage's step 0 every periodic phase is due.
            rate = (stage.rate(0.0) if stage.rate else 1.0) * self._learns
            result = updater.step(batches, state.progress.step, 0, rate)
            updater.most_items = result.most_items
            for each in result.phases:
                ran[each.phase].add(each.outcome)
            return (time.monotonic() - began) / len(batches) * settings.grad_accum_steps

        seconds = step(window)
        if seconds < _QUICK_SECONDS or self._recipe.compiles:
            seconds = min(seconds, step(window))
        others = islice(self._endless_windows(data), _WINDOWS_TRIED)
        while any(seen == {"idle"} for seen in ran.values()) and (other := next(others, None)):
            step(other)
        for phase in stage.phases:
            if ran[phase.name] == {"idle"}:
                raise InputError(
                    f"Phase {phase.name!r} of stage {stage.name!r} would never update: it passed "
                    f"on the largest batch and on {_WINDOWS_TRIED} others. It needs "
                    f"{phase.needs or 'other data, or a larger batch_size'}."
                )
            if "updated" not in ran[phase.name]:
                logger.warning("In the rehearsal, phase %s gave non-finite values.", phase.name)
        self._findings.step_seconds[stage.name] = seconds
        self._findings.most_items[stage.name] = updater.most_items

    def _endless_windows(self, data: Batches) -> Iterator[list[Any]]:
        for epoch in count():
            for window, _ in windows(data, Portion(epoch), self._settings.seed, ALONE, 1):
                yield window

    def _rehearse_evaluation(self) -> None:
        if (evaluation := self._recipe.evaluation) is None:
            return
        state, seed = self._state, self._settings.seed
        with _rehearsing("the evaluation"):
            one = replace(evaluation, data=[largest_of(evaluation.data, seed)])
            measure(self._recipe, one, state.hardware, state.progress.step, seed)

    def _rehearse_files(self, scratch: Path) -> None:
        state = self._state
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            with _rehearsing("saving and loading"):
                began = time.monotonic()
                path = CheckpointStore(scratch).begin_writing(
                    state.weights(), state.state_dict(ALONE), state.description()
                )()
                self._findings.checkpoint_seconds = time.monotonic() - began
                self._findings.checkpoint_bytes = folder_bytes(path)
                state.restore(Checkpoint(path), ALONE)
            if self._recipe.export:
                (scratch / "export").mkdir()
                with _rehearsing("the export"), torch.no_grad():
                    self._recipe.export(scratch / "export")
        finally:
            once_free(shutil.rmtree, scratch)
