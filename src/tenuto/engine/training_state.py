"""Everything that training changes, declared once for saving and restoring."""

import logging
from dataclasses import asdict
from typing import Any

from torch import Tensor

from tenuto.engine import randomness
from tenuto.engine.checkpoints import Checkpoint
from tenuto.engine.optimizers import RunningOptimizer
from tenuto.engine.precision import Hardware
from tenuto.engine.progress import Progress
from tenuto.engine.recipe import Recipe, Stage
from tenuto.errors import InputError, listed

logger = logging.getLogger(__name__)


class TrainingState:
    def __init__(self, recipe: Recipe, hardware: Hardware) -> None:
        self._recipe = recipe
        self._device = hardware.device
        for module in recipe.parts.values():
            module.to(hardware.device).zero_grad()
        self._trainable = {
            part: [weight for weight in module.parameters() if weight.requires_grad]
            for part, module in recipe.parts.items()
        }
        self.optimizers = {
            name: RunningOptimizer(name, spec, recipe.parts)
            for name, spec in recipe.optimizers.items()
        }
        phases = [phase.name for stage in recipe.stages for phase in stage.phases]
        self.progress = Progress(stage=recipe.stages[0].name, updates=dict.fromkeys(phases, 0))

    def set_modes(self, stage: Stage) -> None:
        for part, module in self._recipe.parts.items():
            module.train(part not in stage.eval_mode)
            for weight in self._trainable[part]:
                weight.requires_grad_(part not in stage.frozen)

    def unfreeze(self) -> None:
        """Hand the parts back as trainable as they came."""
        for weights in self._trainable.values():
            for weight in weights:
                weight.requires_grad_(True)

    def weights(self) -> dict[str, Tensor]:
        return {
            f"{part}.{name}": tensor
            for part, module in self._recipe.parts.items()
            for name, tensor in module.state_dict().items()
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "layout": self._layout(),
            "progress": asdict(self.progress),
            "optimizers": {name: each.state_dict() for name, each in self.optimizers.items()},
            "recipe": {name: each.state_dict() for name, each in self._recipe.state.items()},
            "random": randomness.capture(self._device),
        }

    def restore(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Load a checkpoint strictly, and return its whole training state."""
        saved, weights = checkpoint.training_state(), checkpoint.weights()
        expected = self.weights()
        differences = [
            f"the {kind} were {saved['layout'][kind]} and are now {now}"
            for kind, now in self._layout().items()
            if saved["layout"][kind] != now
        ]
        differences += [
            f"tensor {name} is new, gone or of another shape"
            for name in sorted(expected.keys() | weights.keys())
            if name not in expected
            or name not in weights
            or expected[name].shape != weights[name].shape
        ]
        if differences:
            raise InputError(
                f"{checkpoint.path} was saved by another recipe: {listed(differences, 5, '; ')}. "
                "Undo the change, or train in a new folder."
            )
        for part, module in self._recipe.parts.items():
            module.load_state_dict(
                {name: weights[f"{part}.{name}"] for name in module.state_dict()}
            )
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        for name, stateful in self._recipe.state.items():
            stateful.load_state_dict(saved["recipe"][name])
        randomness.restore(saved["random"], self._device)
        self.progress = Progress(**saved["progress"])
        logger.info("Resuming from %s", checkpoint.path)
        return saved

    def _layout(self) -> dict[str, Any]:
        recipe = self._recipe
        return {
            "stages": [stage.name for stage in recipe.stages],
            "optimizers": {name: list(spec.parts) for name, spec in recipe.optimizers.items()},
            "extra states": sorted(recipe.state),
        }
