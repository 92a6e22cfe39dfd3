"""A Coqui model as a recipe, with what lasts from one run of the engine to the next."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from tenuto import engine
from tenuto.compat.coqui.api.console import log_to, logger, showing_engine_warnings
from tenuto.compat.coqui.api.files import remove_unfinished
from tenuto.compat.coqui.api.model import present
from tenuto.compat.coqui.api.optimizers import weights_of
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.coqui.bridge.feed import Batch, Feed
from tenuto.compat.coqui.bridge.hooks import Hooks
from tenuto.compat.coqui.bridge.optimizers import adopted_optimizers
from tenuto.compat.coqui.bridge.passes import Passes
from tenuto.compat.coqui.bridge.state import Position, RunState
from tenuto.engine import Optimizer, Progress, Recipe, Stage, TrainerSettings
from tenuto.engine.runtime.distributed import Ranks
from tenuto.engine.runtime.hardware import Hardware, PrecisionName
from tenuto.engine.storage.folder import RunFolder
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.updater import Updater

# The engine's checkpoints serve rollback and resume only, beside those that the config asks for.
_OWN_CHECKPOINTS, _OWN_GIGABYTES = 2, 5.0


def precision_of(config: Any, device: torch.device) -> PrecisionName:
    """As in Coqui, mixed precision on a CPU is always bf16."""
    if not config.mixed_precision:
        return "fp32"
    return "fp16" if device.type == "cuda" and config.precision == "fp16" else "bf16"


class Session:
    def __init__(self, trainer: Facade, hooks: Hooks, folder: RunFolder, ranks: Ranks) -> None:
        self.trainer, self.hooks = trainer, hooks
        self.folder, self.ranks = folder, ranks
        self.passes = Passes(trainer, hooks)
        self.state = RunState(trainer, Feed(ranks), hooks.steps_itself)
        # What the trainer was continued from, until it runs: "engine", "pth" or nothing.
        self.source: str | None = None
        self.running: engine.Trainer | None = None
        self.is_training = False
        # The optimizers as the latest recipe took them.
        self.adopted: dict[str, tuple[Any, ...]] = {}
        self._window: list[Batch] = []
        self._alone: Updater | None = None

    @contextmanager
    def in_folder(self) -> Iterator[None]:
        folder, ranks = self.folder, self.ranks
        with ExitStack() as stack:
            with ranks.together("open"):
                if ranks.is_first:
                    # It marks the folder as a run's, whatever else a script has put there.
                    (folder.path / "train.log").touch()
                stack.enter_context(folder)
                if ranks.is_first:
                    remove_unfinished(folder.path)
            log_to(folder.path / f"trainer_{ranks.rank}_log.txt")
            with showing_engine_warnings():
                yield

    def recipe(self, is_over: Callable[[Progress], bool]) -> Recipe:
        trainer = self.trainer
        self.adopted, self._alone = adopted_optimizers(trainer, self.hooks), None
        # Weights that an optimizer holds outside the model, such as a criterion's.
        held = (weight for each in present(trainer.optimizer) for weight in weights_of(each))
        in_model = set(trainer.model.parameters())
        others = nn.ParameterList([w for w in dict.fromkeys(held) if w not in in_model])
        return Recipe(
            parts={"model": trainer.model, "others": others},
            optimizers={name: Optimizer.adopt(*each) for name, each in self.adopted.items()},
            stages=[Stage("train", self.passes.phases(), until=is_over)],
            data=self.state.feed,
            count=lambda batch: {"items": batch.items},
            state={"coqui": self.state},
            metadata={"trainer": "coqui"},
        )

    def settings(self) -> TrainerSettings:
        trainer, device = self.trainer, self.hooks.device
        window = 1 if self.hooks.steps_itself else trainer.grad_accum_steps
        return TrainerSettings(
            seed=trainer.config.training_seed % 2**32,
            device=device.type if self.ranks.size > 1 else str(device),
            precision=precision_of(trainer.config, device),
            grad_accum_steps=window,
            log_every=max(trainer.config.print_step // window, 1),
            keep_checkpoints=_OWN_CHECKPOINTS,
            checkpoints_gb=_OWN_GIGABYTES,
            evaluate_first=False,
            # A Coqui hook may do anything, so none is called only to try it.
            rehearse=False,
            watch_losses=False,
        )

    def detached_state(self) -> tuple[Recipe, TrainingState]:
        """The engine's view of the trainer, outside a run."""
        recipe, settings = self.recipe(lambda _: False), self.settings()
        hardware = Hardware.choose(settings.device, settings.precision)
        return recipe, TrainingState(recipe, hardware, settings.seed)

    def step_alone(self, batch: Batch) -> tuple[Any, dict[str, float] | None]:
        """One batch through the engine's update, for a script that has a loop of its own."""
        self._window.append(batch)
        is_last = batch.index + 1 == batch.of
        if not is_last and len(self._window) < self.settings().grad_accum_steps:
            return None, None
        if self._alone is None or self.adopted != adopted_optimizers(self.trainer, self.hooks):
            recipe, state = self.detached_state()
            stage = recipe.stages[0]
            self._alone = Updater(recipe, stage, state.optimizers, state.hardware)
        window, self._window = self._window, []
        self.passes.open_window(window)
        results = self._alone.step(window, 0, 0, 1.0, self.ranks).phases
        for each in results:
            if each.is_fault:
                logger.warning("Skipped %s: %s", each.phase, each.reason)
        steps = self.trainer.total_steps_done + 1
        self.state.position = Position(self.state.epochs_done, batch.index + 1, batch.of, steps)
        return self.passes.close_window(results)

    def drop_window(self) -> None:
        self._window = []
        self.passes.open_window([])
