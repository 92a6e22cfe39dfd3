"""One step of a stage: its phases in their order, over this rank's share of a window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenuto.engine.recipe.declarations import Phase, Recipe, Stage
from tenuto.engine.runtime.distributed import ALONE, Ranks
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.runtime.replay import Moment, in_training, saved_buffers
from tenuto.engine.update.accumulation import added
from tenuto.engine.update.micro_batch import Window
from tenuto.engine.update.optimizers import IdleOptimizer, RunningOptimizer
from tenuto.engine.update.passes import Passes, PassesThatFit, StageSetup
from tenuto.engine.update.self_stepping import WatchedUpdate
from tenuto.engine.update.step import PhaseResult, update


@dataclass(frozen=True)
class StepResult:
    """`most_items` is the size that micro-batches were held to, after any splitting for memory."""

    phases: list[PhaseResult]
    window: Window
    most_items: int | None


class Updater:
    """Runs the steps of one stage, in micro-batches of at most `most_items`.

    If it `splits`, a step that runs out of memory begins again in smaller ones.
    """

    def __init__(
        self,
        recipe: Recipe,
        stage: Stage,
        optimizers: Mapping[str, RunningOptimizer],
        hardware: Hardware,
        most_items: int | None = None,
        *,
        splits: bool = True,
    ) -> None:
        self.recipe, self.stage, self.most_items = recipe, stage, most_items
        self._passes = PassesThatFit if splits else Passes
        self._setup = StageSetup(recipe, stage, optimizers)
        self._hardware = hardware
        self._saved_buffers = saved_buffers(recipe.parts.values())

    def dry(self, *, splits: bool = True) -> "Updater":
        """One whose steps work out their results, with unscaled losses, and move no weight."""
        ordinary = [phase for phase in self.stage.phases if not phase.steps_itself]
        stage = replace(self.stage, phases=[replace(p, after_update=None) for p in ordinary])
        idle = {name: IdleOptimizer(real) for name, real in self._setup.optimizers.items()}
        return Updater(self.recipe, stage, idle, self._hardware, self.most_items, splits=splits)

    def step(
        self,
        batches: Sequence[Any],
        step: int,
        stage_step: int,
        rate_factor: float = 1.0,
        ranks: Ranks = ALONE,
    ) -> StepResult:
        due = [phase for phase in self.stage.phases if stage_step % phase.every == 0]
        totals = added(ranks.share("counts", added(map(self.recipe.count, batches))))
        # Callbacks may have changed the layers' modes since the last step.
        start = Moment(in_training(self._saved_buffers), self._hardware.device)
        window = Window(batches, step, totals, start, ranks, self._hardware)
        run = self._watch if any(phase.steps_itself for phase in due) else self._update
        result = run(window, due, rate_factor)
        # A skipped step leaves no trace in buffers, and no step leaves NaN there.
        start.restore_buffers(only_spoiled=all(r.outcome != "skipped" for r in result.phases))
        ranks.copy_from_first([getattr(layer, name) for layer, name in start.slots])
        return result

    def _update(self, window: Window, due: Sequence[Phase], rate_factor: float) -> StepResult:
        passes = self._passes(self._setup, window, due, self.most_items)
        turns = filter(None, ([p for p in turn if p in due] for turn in self.stage.turns))
        results = [result for phases in turns for result in update(phases, passes, rate_factor)]
        return StepResult(results, window, passes.most_items)

    def _watch(self, window: Window, due: Sequence[Phase], rate_factor: float) -> StepResult:
        (phase,) = due
        watched = WatchedUpdate(phase, self._setup.optimizers_of(phase), window, rate_factor)
        return StepResult([watched.run()], window, self.most_items)
