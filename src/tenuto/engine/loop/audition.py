"""Taking each stage's step on a GPU and on the CPU, to see if it is right there, and faster."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tenuto.engine.recipe.batches import largest_of
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.hardware import Hardware, wait_for
from tenuto.engine.runtime.stillness import without_noise
from tenuto.engine.runtime.tensors import map_tensors
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.updater import Updater

# Rounding can move an alignment by a frame, or an activation across a kink.
_LOSSES_MAY_DIFFER, _GRADIENTS_MAY_DIFFER = 0.02, 0.1
_NEGLIGIBLE = 0.01
_ITEMS, _MOST_CPU_SECONDS = 2, 5


@dataclass(frozen=True)
class Audition:
    """Of one stage. `differences` are relative, for each loss and gradient norm."""

    stage: str
    share: float
    differences: Mapping[str, float]
    seconds: float
    cpu_seconds: float

    @property
    def disagreements(self) -> list[str]:
        return [
            f"{name} of stage {self.stage} differs by {difference:.0%}"
            for name, difference in self.differences.items()
            if difference > (_GRADIENTS_MAY_DIFFER if "grad_norm" in name else _LOSSES_MAY_DIFFER)
        ]


class _Performer:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.state = recipe, TrainingState(recipe, Hardware(device, "fp32"), seed=0)

    def enter(self, index: int) -> None:
        self._stage = stage = self.recipe.stages[index]
        self.state.set_modes(stage)
        if stage.on_enter:
            stage.on_enter()

    def copy(self, other: "_Performer") -> None:
        for name, part in self.recipe.parts.items():
            part.load_state_dict(other.recipe.parts[name].state_dict())
        for name, each in self.recipe.state.items():
            each.load_state_dict(map_tensors(other.recipe.state[name].state_dict(), Tensor.cpu))

    def step(self, batch: Any) -> dict[str, float]:
        hardware = self.state.hardware
        updater = Updater(self.recipe, self._stage, self.state.optimizers, hardware).dry()
        with randomness.isolated(hardware.device, 0):
            phases = updater.step([batch], 0, 0).phases
        return {f"{each.phase}/{name}": v for each in phases for name, v in each.metrics.items()}

    def seconds_for(self, batch: Any) -> float:
        began = time.monotonic()
        self.step(batch)
        wait_for(self.state.hardware.device)
        return time.monotonic() - began


def audition(recipe: Recipe, device: torch.device, twin: Recipe) -> Iterator[Audition]:
    """`twin` is `recipe`, made for the CPU. Both compute in fp32, and are of no use afterwards."""
    own, cpu = _Performer(recipe, device), _Performer(twin, torch.device("cpu"))
    for index, stage in enumerate(recipe.stages):
        own.enter(index)
        cpu.enter(index)
        cpu.copy(own)
        largest = largest_of(recipe.data_of(stage), seed=0)
        items = recipe.items_in(largest)
        batch = recipe.select(largest, list(range(_ITEMS))) if items > _ITEMS else largest
        with without_noise():
            found, expected = own.step(batch), cpu.step(batch)
        differences = {
            name: _difference(found.get(name, math.nan), expected.get(name, math.nan))
            for name in found | expected
        }
        cpu_seconds = cpu.seconds_for(batch)
        # A GPU gains with the batch, so it gets a whole one if the CPU can afford that.
        if items > _ITEMS and cpu_seconds * items / _ITEMS < _MOST_CPU_SECONDS:
            batch, cpu_seconds = largest, cpu.seconds_for(largest)
        # A GPU's first step with a shape also prepares its kernels.
        seconds = min(own.seconds_for(batch), own.seconds_for(batch))
        yield Audition(stage.name, stage.share, differences, seconds, cpu_seconds)


def _difference(found: float, expected: float) -> float:
    difference = abs(found - expected) / max(abs(expected), _NEGLIGIBLE)
    return difference if math.isfinite(difference) else math.inf
