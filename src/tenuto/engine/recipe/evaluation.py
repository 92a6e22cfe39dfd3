"""How a recipe is evaluated: on held-out batches, as a whole, and by a quick look."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tenuto.engine.recipe.batches import Batches
from tenuto.engine.recipe.context import Context, Losses
from tenuto.engine.recipe.media import Audio, Image
from tenuto.engine.runtime.progress import Progress


@dataclass(frozen=True)
class Occasion:
    """An evaluation that has its `values`. The run should last `expected_seconds` in all.

    With `looks_back`, the parts hold an earlier checkpoint, to be judged as the last one was.
    """

    progress: Progress
    values: Mapping[str, float]
    expected_seconds: float
    ends_run: bool
    ends_stage: bool = False
    looks_back: bool = False


@dataclass(frozen=True)
class Review:
    """More metrics, and the time that the run's last review will need.

    `stop` is a reason to end the last stage now. With `forget_best`, the values so far cannot be
    compared with those from here on. `notes` are texts for the evaluation's line of metrics.
    The log shows `in_words`, if given, in place of the values. A model that `is_flawed` must
    outscore even a checkpoint that learned from data which has been withdrawn since.
    """

    values: Mapping[str, float] = field(default_factory=dict)
    closing_seconds: float = 0.0
    stop: str | None = None
    forget_best: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)
    in_words: str = ""
    is_flawed: bool = False


@dataclass(frozen=True)
class Glance:
    """When to look again, and the time that the run's last review will need.

    A `fault` completes "At step N, ...", and rolls the run back to `last_healthy_step` or
    before. `advice` is for a run that gives up over it.
    """

    wait_seconds: float = math.inf
    closing_seconds: float = 0.0
    fault: str | None = None
    last_healthy_step: int = 0
    advice: str = ""


@dataclass(frozen=True)
class Evaluation:
    """Metrics over held-out batches, measured in eval mode with the same noise every time.

    `metrics` lists every name that `measure` or `review` can ever return; they may return fewer.
    `review` judges the model as a whole, after the batches. `glance` is a cheap look at it in the
    last stage: at its start, at its end, and as often as it asks. The rehearsal calls neither.
    """

    data: Batches
    measure: Callable[[Context], Losses]
    metrics: Sequence[str]
    media: Callable[[], Mapping[str, Audio | Image]] | None = None
    review: Callable[[Occasion], Review] | None = None
    glance: Callable[[Occasion], Glance] | None = None
