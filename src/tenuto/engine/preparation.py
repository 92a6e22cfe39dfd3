"""What comes before a run's first step: resuming or starting, the rehearsal and the plan."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from tenuto.engine import plan
from tenuto.engine.budget import Budget
from tenuto.engine.clock import Clock
from tenuto.engine.distributed import Ranks
from tenuto.engine.keeper import Keeper
from tenuto.engine.recipe import Recipe, Stage
from tenuto.engine.rehearsal import Rehearsal
from tenuto.engine.run_folder import RunFolder
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.training_state import TrainingState
from tenuto.errors import InputError, listed
from tenuto.terminal import doing

logger = logging.getLogger(__name__)


@dataclass
class Preparation:
    recipe: Recipe
    settings: TrainerSettings
    state: TrainingState
    ranks: Ranks
    clock: Clock
    budget: Budget
    planned_end: float | None = field(default=None, init=False)
    _most_items: Mapping[str, int | None] = field(default_factory=dict, init=False)

    def resume_or_start(self, keeper: Keeper, already_loaded: bool) -> bool:
        """Returns whether the run is resumed. It writes nothing."""
        state, ranks = self.state, self.ranks
        if len(set(ranks.share("recipe", repr((self.settings, self.recipe.metadata))))) > 1:
            raise InputError("The ranks have different settings or data. Give all the same.")
        if not (resumed := keeper.resume(already_loaded)):
            state.reseed(ranks)
            ranks.copy_from_first(list(state.weights().values()))
        if spoiled := state.non_finite():
            raise InputError(f"The weights to start from are not finite: {listed(spoiled)}.")
        progress, hardware = state.progress, state.hardware
        self.clock.add_earlier_seconds(progress.seconds)
        self.clock.note_closing_cost("review", progress.review_seconds)
        self.budget.continue_from(progress)
        if (until := self.recipe.stages[-1].until) and not until(progress):
            progress.finished_budget = None
        # NCCL takes its memory at first use, which must come before batches are sized.
        ranks.add_up([torch.zeros(1, device=hardware.device)])
        logger.info(
            "Training on %d x %s in %s", ranks.size, hardware.device.type, hardware.precision
        )
        return resumed

    def rehearse(self, folder: RunFolder) -> None:
        ranks, settings, began = self.ranks, self.settings, self.clock.now()
        logger.info("Rehearsing each stage, so that a fault shows now and not hours into the run")
        with ranks.together("rehearsal"), doing("Rehearsing"):
            scratch = folder.path / ".rehearsal" if ranks.is_first else None
            findings = Rehearsal(self.recipe, settings, self.state).run(scratch)
            self._most_items = findings.most_items
            self.clock.note_closing_cost("checkpoint", findings.checkpoint_seconds)
        self.clock.agree(self.state.progress)
        logger.info("The rehearsal took %.1f s", self.clock.now() - began)
        with ranks.together("plan"):
            if ranks.is_first:
                plan.check_disk(folder.path, settings, findings.checkpoint_bytes)
                batches = f"{settings.grad_accum_steps} on each of {ranks.size} device(s)"
                self.planned_end = plan.announce(
                    self.recipe, self.budget, self.state.progress, findings, batches
                )

    def size_micro_batches_again(self) -> None:
        with self.ranks.together("rehearsal"):
            rehearsal = Rehearsal(self.recipe, self.settings, self.state)
            self._most_items = rehearsal.run(None).most_items

    def micro_batch_size(self, stage: Stage) -> int | None:
        return self._most_items.get(stage.name, self.settings.micro_batch_size)
