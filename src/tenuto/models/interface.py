"""What the commands need from a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from tenuto.audio.files import Samples
    from tenuto.engine import Checkpoint, Recipe
    from tenuto.models.settings import RunSettings


@dataclass(frozen=True)
class Speech:
    """`samples`: float32 [samples], between -1 and 1."""

    samples: Samples
    sample_rate: int


class Voice(Protocol):
    @property
    def speakers(self) -> tuple[str, ...]:
        """The names that `say` takes. A voice of one speaker may have none."""

    def say(
        self,
        text: str,
        *,
        speaker: str | None = None,
        reference: Path | None = None,
        language: str | None = None,
        seed: int = 0,
    ) -> Speech: ...

    def write(self, format: str, folder: Path, name: str) -> Path:
        """Write a checked export into an empty folder, and return its main file."""


@dataclass(frozen=True)
class TrainingRequest:
    """`given` is what the user set this time. A resumed run has a `checkpoint`, and `stored`."""

    data: Path
    given: Mapping[str, Any]
    base: Voice | None = None
    checkpoint: Checkpoint | None = None
    stored: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Family:
    """`open_foreign` returns None for a source that is not of this model."""

    name: str
    open_foreign: Callable[[str], Voice | None]
    open_checkpoint: Callable[[Checkpoint], Voice]
    plan_training: Callable[[TrainingRequest], tuple[Recipe, RunSettings]]
