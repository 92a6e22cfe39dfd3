"""The stages of a Kokoro run: what each is for, how long it lasts, and how fast it learns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenuto.errors import InputError
from tenuto.models.planning import stages_in_order
from tenuto.models.settings import BUDGET, dotted
from tenuto.models.styletts2.training.kokoro.settings import KokoroSettings

MINUTES_FOR_A_PACK, MINUTES_FOR_THE_WEIGHTS = 10, 30
# A dataset of seconds still gets the steps that two minutes would.
_FEWEST_SECONDS = 120


def _fading(top: float) -> Callable[[float], float]:
    """The batches are small and noisy, so a stage must end at rest."""
    return lambda progress: top * min(1, 1.5 * (1 - progress))


@dataclass(frozen=True)
class StagePlan:
    """Under a budget in minutes, it ends once it has heard all the speech `passes` times."""

    purpose: str
    share: float
    passes: float
    rate: Callable[[float], float]


STAGES = {
    "pack": StagePlan("fitting a voice file to the unchanged model", 0.26, 6, _fading(1)),
    "prosody": StagePlan("learning the speaker's rhythm and melody", 0.06, 1, _fading(1)),
    "sound": StagePlan("learning the speaker's sound", 0.48, 15, _fading(1)),
    "warm_up": StagePlan("teaching the discriminators to hear this voice", 0.05, 2, lambda _: 0.5),
    "joint": StagePlan("refining the voice against the discriminators", 0.15, 20, _fading(0.2)),
}
# The voice at the end of each may be the one that the run ends with.
RANKED = ("pack", "sound")
_WITH_SOUND, _WITH_PROSODY = ("sound", "pack", "joint"), ("prosody", "pack", "joint")
# By the start of a setting's name, the first that fits.
_USED_BY = {
    "pack_rate": ("pack",),
    "predictor_rate": ("prosody", "joint"),
    **dict.fromkeys(("train_vocoder", "losses.slm"), ("sound", "joint")),
    **dict.fromkeys(("losses.mel", "losses.tilt", "losses.statistics", "crop_"), _WITH_SOUND),
    **dict.fromkeys(("slm.model", "slm.layers", "slm.sample_rate"), tuple(STAGES)),
    **dict.fromkeys(("discriminator_rate", "losses.adversarial", "slm."), ("joint",)),
    "losses.": _WITH_PROSODY,
}


def scheduled(settings: KokoroSettings, given: Mapping[str, Any]) -> KokoroSettings:
    """With each stage named, and a budget."""
    stages = stages_in_order(settings.stages or tuple(STAGES), tuple(STAGES))
    if ("warm_up" in stages) != ("joint" in stages):
        raise InputError(
            "stages: joint needs the discriminators that warm_up trains, and nothing else does. "
            "Give both or neither."
        )
    usual = dotted(KokoroSettings().model_dump())
    for key, value in dotted(given).items():
        users = next((each for start, each in _USED_BY.items() if key.startswith(start)), stages)
        if not set(users) & set(stages) and value != usual[key]:
            raise InputError(
                f"{key}: no stage of this run uses it. Leave it out, or add {users[0]} to --stages."
            )
    changes: dict[str, object] = {"stages": stages}
    if all(getattr(settings, limit) is None for limit in BUDGET):
        only_a_pack = stages == ("pack",)
        changes["minutes"] = float(MINUTES_FOR_A_PACK if only_a_pack else MINUTES_FOR_THE_WEIGHTS)
    return settings.model_copy(update=changes)


def relearning_stage(stages: Sequence[str]) -> str | None:
    """The last from which a run still learns both melody and sound from changed clips."""
    wanted = ("sound", "prosody") if "joint" in stages else ("prosody", "sound")
    return next((stage for stage in wanted if stage in stages), None)


def most_steps(stage: str, settings: KokoroSettings, seconds: float, ranks: int) -> int | None:
    """For `seconds` of speech. A fast machine would go on to learn them by heart.

    Minutes are a limit, but steps and epochs are an order.
    """
    if settings.steps is not None or settings.epochs is not None:
        return None
    crops = settings.batch_size * settings.grad_accum_steps * ranks
    passes = STAGES[stage].passes * max(seconds, _FEWEST_SECONDS)
    return max(round(passes / (crops * settings.crop_frames / 80)), 30)
