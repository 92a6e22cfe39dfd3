"""Everything that training changes, declared once for saving and restoring."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from tenuto.engine.guard.health import Guard
from tenuto.engine.recipe.declarations import Recipe, Stage
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.distributed import ALONE, Ranks
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.runtime.progress import Course, Progress, Recovery
from tenuto.engine.runtime.tensors import map_tensors, tensors_in
from tenuto.engine.storage.checkpoint import Checkpoint
from tenuto.engine.update.optimizers import RunningOptimizer
from tenuto.errors import InputError, listed


def _own(saved: Mapping[str, Any], ranks: Ranks) -> Any:
    """A rank that the run did not have before starts from another's state."""
    return saved["ranks"][ranks.rank % len(saved["ranks"])]


class TrainingState:
    def __init__(self, recipe: Recipe, hardware: Hardware, seed: int) -> None:
        self._recipe = recipe
        self._configured_hardware = hardware
        self._seed = seed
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
        self.guard = Guard()
        phases = [phase.name for stage in recipe.stages for phase in stage.phases]
        self.progress = Progress(
            stage=recipe.stages[0].name,
            updates=dict.fromkeys(phases, 0),
            data_edition=recipe.data_edition,
        )
        # A buffer that begins with infinities, such as an attention mask, is meant to have them.
        self._meant_infinite = {
            name
            for part, module in recipe.parts.items()
            for name, buffer in module.named_buffers(prefix=part)
            if buffer.isinf().any()
        }

    @property
    def hardware(self) -> Hardware:
        """As configured, or in the precision that a rollback has moved to."""
        precision = self.progress.recovery.precision or self._configured_hardware.precision
        return replace(self._configured_hardware, precision=precision)

    def reseed(self, ranks: Ranks) -> None:
        progress = self.progress
        facts = (self._seed, ranks.rank, progress.step, progress.recovery.order)
        randomness.seed_everything(randomness.mixed(*facts))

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

    def non_finite(self) -> list[str]:
        """The weights, buffers and optimizers that hold NaN or infinity."""
        named = [(n, t) for n, t in self.weights().items() if n not in self._meant_infinite]
        for name, optimizer in self.optimizers.items():
            named += [(f"optimizer {name}", t) for t in tensors_in(optimizer.torch.state_dict())]
        device = self._configured_hardware.device
        finite = torch.stack([tensor.isfinite().all().to(device) for _, tensor in named]).tolist()
        return list(
            dict.fromkeys(name for (name, _), ok in zip(named, finite, strict=True) if not ok)
        )

    def description(self) -> dict[str, Any]:
        """What a checkpoint's manifest says of the run."""
        progress = self.progress
        return {
            "step": progress.step,
            "stage": progress.stage,
            "finished_stages": progress.finished_stages,
            "metadata": self._recipe.metadata,
            "data_edition": progress.data_edition,
        }

    def state_dict(self, ranks: Ranks) -> dict[str, Any]:
        own = {
            "recipe": {name: each.state_dict() for name, each in self._recipe.state.items()},
            "random": randomness.capture(self._configured_hardware.device),
        }
        return {
            "layout": self._layout(),
            "precision": self._configured_hardware.precision,
            "progress": asdict(self.progress),
            "optimizers": {name: each.state_dict() for name, each in self.optimizers.items()},
            "guard": self.guard.state_dict(),
            "ranks": ranks.share("state", map_tensors(own, Tensor.cpu)),
        }

    def restore(self, checkpoint: Checkpoint, ranks: Ranks) -> dict[str, Any]:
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
        self._load(weights, saved, ranks)
        return saved

    def restore_progress(self, checkpoint: Checkpoint, ranks: Ranks) -> dict[str, Any]:
        """As `restore`, but the parts, the optimizers and the recipe's state stay as they are."""
        saved = checkpoint.training_state()
        for name in self.optimizers.keys() & saved["optimizers"].keys():
            self.optimizers[name].load_progress(saved["optimizers"][name])
        self._load_progress(saved, ranks)
        return saved

    @contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        weights, saved = map_tensors(
            (self.weights(), self.state_dict(ALONE)), lambda tensor: tensor.to("cpu", copy=True)
        )
        try:
            yield
        finally:
            self._load(weights, saved, ALONE)

    @contextmanager
    def with_weights(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Other weights of the same run, inside the block only."""
        own = {name: tensor.to("cpu", copy=True) for name, tensor in self.weights().items()}
        try:
            self._load_weights(weights)
            yield
        finally:
            self._load_weights(own)

    def _load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for part, module in self._recipe.parts.items():
            module.load_state_dict(
                {name: weights[f"{part}.{name}"] for name in module.state_dict()}
            )

    def _load(self, weights: Mapping[str, Tensor], saved: dict[str, Any], ranks: Ranks) -> None:
        self._load_weights(weights)
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        for name, stateful in self._recipe.state.items():
            stateful.load_state_dict(_own(saved, ranks)["recipe"][name])
        self._load_progress(saved, ranks)

    def _load_progress(self, saved: dict[str, Any], ranks: Ranks) -> None:
        self.guard.load_state_dict(saved["guard"])
        recovery = Recovery(**saved["progress"]["recovery"])
        if saved["precision"] != self._configured_hardware.precision:
            recovery.precision = None
        course = Course(**saved["progress"].get("course", {}))
        self.progress = Progress(**saved["progress"] | {"recovery": recovery, "course": course})
        randomness.restore(_own(saved, ranks)["random"], self._configured_hardware.device)
        if ranks.rank >= len(saved["ranks"]):
            self.reseed(ranks)

    def _layout(self) -> dict[str, Any]:
        recipe = self._recipe
        return {
            "stages": [stage.name for stage in recipe.stages],
            "optimizers": {name: list(spec.parts) for name, spec in recipe.optimizers.items()},
            "extra states": sorted(recipe.state),
        }
