"""Which stages a run has, and how many epochs each lasts."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenuto.errors import InputError
from tenuto.models.planning import stages_in_order
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.spec import Skill

FIRST = ("acoustic", "tma")
SECOND = ("prosody", "diffusion", "joint")

TEACHES: dict[str, list[Skill]] = {
    "acoustic": ["acoustic"],
    "tma": ["acoustic"],
    "prosody": ["prosody"],
    "diffusion": ["prosody", "diffusion"],
    "joint": ["prosody", "diffusion"],
}

PURPOSES = {
    "acoustic": "learning the sound of the recordings",
    "tma": "learning which sound belongs to which part of the text",
    "prosody": "learning rhythm and melody from text",
    "diffusion": "learning to choose a manner of speaking",
    "joint": "refining all parts together",
}

_HALVES = {"first": FIRST, "second": SECOND}
_GATES = {"tma": "tma_epoch", "diffusion": "diff_epoch", "joint": "joint_epoch"}


def _length_setting(stage: str) -> str:
    return "epochs_1st" if stage in FIRST else "epochs_2nd"


def _start(settings: StyleTts2Settings, stage: str) -> int:
    return getattr(settings, _GATES[stage]) if stage in _GATES else 0


def epochs_of(settings: StyleTts2Settings, stage: str) -> int:
    half = FIRST if stage in FIRST else SECOND
    later_starts = [_start(settings, later) for later in half[half.index(stage) + 1 :]]
    end: int = min([getattr(settings, _length_setting(stage)), *later_starts])
    return end - _start(settings, stage)


def total_epochs(settings: StyleTts2Settings) -> int:
    return sum(epochs_of(settings, stage) for stage in settings.stages)


def scheduled(
    settings: StyleTts2Settings, learned: Sequence[Skill], given: Mapping[str, Any]
) -> StyleTts2Settings:
    """`settings` with each stage named, and without those that their gates give no epoch."""
    available = SECOND if settings.recipe == "fine_tune" else FIRST + SECOND
    named = [stage for name in settings.stages for stage in _HALVES.get(name, [name])]
    chosen = stages_in_order(named or (SECOND if "acoustic" in learned else available), available)
    lengths = {_length_setting(stage) for stage in chosen}
    with_gates = given.keys() & _GATES.values() and not given.keys() & lengths
    if given.get("epochs") and with_gates and len(lengths) == 1:
        # Gates that are given with `epochs` count those epochs.
        settings = settings.model_copy(update={lengths.pop(): settings.epochs})
    for stage in chosen:
        length = getattr(settings, _length_setting(stage))
        if _start(settings, stage) >= length:
            reached = [
                other for other in chosen if other != stage and epochs_of(settings, other) > 0
            ]
            raise InputError(
                f"{_GATES[stage]}: {_start(settings, stage)} is never reached in {length} epochs, "
                f"so stage {stage} would not run. Lower it, or leave the stage out on purpose: "
                f"--stages {','.join(reached) or 'first'}."
            )
    if not (kept := tuple(stage for stage in chosen if epochs_of(settings, stage) > 0)):
        raise InputError(f"stages: the next gate leaves {chosen[0]} no epoch. Raise that gate.")
    return settings.model_copy(update={"stages": kept})
