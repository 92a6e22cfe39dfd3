"""The contract between a model and the engine. A recipe is data: it never calls backward."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import torch
from torch import nn

from tenuto.engine.recipe.batches import Batches, count_items, select_rows
from tenuto.engine.recipe.context import Context, Losses
from tenuto.engine.recipe.evaluation import Evaluation
from tenuto.engine.runtime.progress import Progress


@dataclass(frozen=True)
class Optimizer:
    """The one owner of the parameters of `parts`.

    `build` receives one parameter group for each part, as `partial(AdamW, lr=1e-4)` expects.
    `rate_factors` multiplies the learning rate of single parts. A scheduler steps after each
    update, or after each whole epoch in which this optimizer was updated.
    """

    parts: Sequence[str]
    build: Callable[[list[dict[str, Any]]], torch.optim.Optimizer]
    clip_norm: float | None = None
    scheduler: Callable[[torch.optim.Optimizer], torch.optim.lr_scheduler.LRScheduler] | None = None
    schedule_per: Literal["step", "epoch"] = "step"
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    is_adopted: bool = False

    @classmethod
    def adopt(
        cls,
        optimizer: torch.optim.Optimizer,
        clip_norm: float | None = None,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
        schedule_per: Literal["step", "epoch"] = "step",
    ) -> Optimizer:
        """An optimizer that other code built. It has no parts: it owns what its groups hold."""
        schedule = None if scheduler is None else lambda _: scheduler
        return cls((), lambda _: optimizer, clip_norm, schedule, schedule_per, is_adopted=True)


@dataclass(frozen=True)
class Shared:
    """Work that several phases need, done once for each micro-batch.

    `parts` are the modules that `compute` runs. `uses` and `reads` name other shared values,
    as in `Phase`.
    """

    compute: Callable[[Context], Any]
    parts: Sequence[str]
    uses: Sequence[str] = ()
    reads: Sequence[str] = ()


@dataclass(frozen=True)
class Watch:
    """A loss diverges if it stays above its usual level by `rise` times that, and by `at_least`.

    It is not judged in the first `after` steps of a stage.
    """

    rise: float = 1.0
    at_least: float = 0.0
    after: int = 0


@dataclass(frozen=True)
class Phase:
    """One update: `loss` returns named losses, or None to skip this micro-batch.

    The context holds the shared values in `uses` with their graphs, and those in `reads`
    detached. The phase runs on the first step of its stage and then on every `every`-th.
    `edit_gradients` may change the unscaled `.grad` of the phase's parameters before clipping.
    `after_update` runs without gradients once the optimizers have stepped, as an average needs.
    `watch` names the losses whose lasting rise rolls the run back. `needs` completes "It needs
    ..." in the refusal of a run in which the phase would pass on every batch.
    With `steps_itself`, `loss` calls backward and step, and returns its losses only for the log.
    A phase that `shares_turn` takes its gradient from the same weights as the phase before it, in
    any order of the stage, and so spares a GPU one wait.
    """

    name: str
    loss: Callable[[Context], Losses | None]
    optimizers: Sequence[str]
    uses: Sequence[str] = ()
    reads: Sequence[str] = ()
    every: int = 1
    edit_gradients: Callable[[], None] | None = None
    watch: Mapping[str, Watch] = field(default_factory=dict)
    needs: str | None = None
    steps_itself: bool = False
    after_update: Callable[[], None] | None = None
    shares_turn: bool = False


@dataclass(frozen=True)
class Stage:
    """A stretch of the run with one set of phases.

    Its length is `share` of the budget, relative to the stages after it, and at most
    `max_steps`. In `alternating` order each phase sees the whole window and steps before the
    next begins; in `simultaneous` order every gradient comes from the same weights.
    `rate` maps the stage's progress, from 0 to 1, to a factor on every learning rate. Over its
    first `rise_steps` steps, a second factor rises from 0 to 1, however long the stage is.
    `data` replaces the recipe's. `on_enter` runs once, and not again on resume; the rehearsal
    also tries it, and undoes what it did to the parts, the optimizers and the recipe's state.
    `until` ends the stage as soon as it is true. Such a stage's data is measured anew after each
    `on_train_epoch_start`, so it may change between epochs, and be empty in some.
    `purpose` tells the user in a few plain words what the stage is for.
    """

    name: str
    phases: Sequence[Phase]
    share: float = 1.0
    max_steps: int | None = None
    order: Literal["alternating", "simultaneous"] = "alternating"
    frozen: Sequence[str] = ()
    eval_mode: Sequence[str] = ()
    rate: Callable[[float], float] | None = None
    data: Batches | None = None
    on_enter: Callable[[], None] | None = None
    until: Callable[[Progress], bool] | None = None
    rise_steps: int = 0
    purpose: str = ""

    @property
    def turns(self) -> list[list[Phase]]:
        """The groups of phases whose gradients come from the same weights."""
        turns: list[list[Phase]] = []
        for phase in self.phases:
            if not turns or not (phase.shares_turn or self.order == "simultaneous"):
                turns.append([])
            turns[-1].append(phase)
        return turns


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


@dataclass(frozen=True)
class DataChange:
    """`share` is the part of the training data that is new, different or gone.

    It `withdraws` if the run has learned from something that the data no longer has.
    """

    share: float = 0.0
    withdraws: bool = False
    description: str = ""


@dataclass(frozen=True)
class Recipe:
    """Everything the engine needs to train a model.

    `count` gives the sizes of a micro-batch that losses are means over; the counts named in
    `logged_counts` are also summed into each training line of the metrics. `select` makes a
    batch of some of a batch's items, to split it for memory or to leave one out, and
    `item_names` names them. `state` is saved and restored with the weights, and `metadata` (JSON)
    is stored in every checkpoint. The rehearsal calls `export` with an empty folder, and if the
    recipe `compiles`, it does not take a stage's first step for the time of the others.

    A run that resumes under another `data_edition` makes room to learn its `data_change`, and
    goes back to the stage `relearns_from` if it is past that. Before its next step it calls
    `on_data_change`, to renew what the parts and the state have kept of the data.
    """

    parts: Mapping[str, nn.Module]
    optimizers: Mapping[str, Optimizer]
    stages: Sequence[Stage]
    data: Batches
    shared: Mapping[str, Shared] = field(default_factory=dict)
    evaluation: Evaluation | None = None
    count: Callable[[Any], Mapping[str, float]] = count_items
    logged_counts: Sequence[str] = ()
    select: Callable[[Any, Sequence[int]], Any] = select_rows
    item_names: Callable[[Any], Sequence[str]] | None = None
    state: Mapping[str, Stateful] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    export: Callable[[Path], object] | None = None
    compiles: bool = False
    data_edition: int = 0
    data_change: DataChange | None = None
    relearns_from: str | None = None
    on_data_change: Callable[[Progress], None] | None = None

    def data_of(self, stage: Stage) -> Batches:
        return self.data if stage.data is None else stage.data

    def is_last(self, stage_name: str) -> bool:
        return stage_name == self.stages[-1].name

    def stages_from(self, name: str) -> Sequence[Stage]:
        return self.stages[[stage.name for stage in self.stages].index(name) :]

    def needed_by(self, user: Phase | Shared, *, with_graph: bool = False) -> set[str]:
        """The shared values that `user` needs, directly or through others."""
        direct = [*user.uses] if with_graph else [*user.uses, *user.reads]
        return set(direct).union(
            *(self.needed_by(self.shared[name], with_graph=with_graph) for name in direct)
        )

    def parts_updated(self, phase: Phase, stage: Stage) -> list[str]:
        return [
            part
            for name in phase.optimizers
            for part in self.optimizers[name].parts
            if part not in stage.frozen
        ]

    def items_in(self, batch: Any) -> int:
        """How many items a batch can be split into: 1 if the recipe cannot split it."""
        items = int(self.count(batch).get("items", 1))
        return items if items > 1 and self.select(batch, [0]) is not None else 1

    def split(self, batch: Any, most_items: int | None) -> list[Any]:
        """Micro-batches of at most `most_items`, as even as they can be."""
        if most_items is None or (items := self.items_in(batch)) <= most_items:
            return [batch]
        rows = torch.arange(items).tensor_split(math.ceil(items / most_items))
        return [self.select(batch, each.tolist()) for each in rows]
