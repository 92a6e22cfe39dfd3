"""The settings of an XTTS run."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from tenuto.models.settings import RunSettings
from tenuto.models.xtts.spec import Architecture
from tenuto.validation import Frozen

STAGES = ("dvae", "gpt", "decoder")

PromptSeconds = Annotated[float, Field(ge=0.25, le=30)]


class Shares(Frozen):
    """Each stage's part of the budget, relative to the others that run."""

    dvae: PositiveFloat = 1.0
    gpt: PositiveFloat = 2.0
    decoder: PositiveFloat = 2.0


class Rates(Frozen):
    """Factors on `learning_rate`. With adapters, `lora` takes the place of `gpt`."""

    dvae: PositiveFloat = 1.0
    gpt: PositiveFloat = 1.0
    lora: PositiveFloat = 1.0
    decoder: PositiveFloat = 1.0
    discriminator: PositiveFloat = 1.0


class LossWeights(Frozen):
    commitment: NonNegativeFloat = 0.25
    text: NonNegativeFloat = 0.01
    mel: PositiveFloat = 45.0
    adversarial: NonNegativeFloat = 1.0
    features: NonNegativeFloat = 1.0
    speaker: NonNegativeFloat = 0.0


class Prompts(Frozen):
    """`other_clips` is the share that is cut from another clip of the same speaker."""

    shortest_seconds: PromptSeconds = 3.0
    longest_seconds: PromptSeconds = 6.0
    other_clips: Annotated[float, Field(ge=0, le=1)] = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shortest_seconds > self.longest_seconds:
            raise ValueError("shortest_seconds must not be above longest_seconds")
        return self


class XttsSettings(RunSettings):
    model: str = "xtts"
    language: str = "en"
    shares: Shares = Shares()
    rates: Rates = Rates()
    schedule: Literal["constant", "ramp"] = "ramp"
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat | None = 1.0
    losses: LossWeights = LossWeights()

    # By default only a language that the base lacks extends its vocabulary.
    extend_vocabulary: bool | None = None
    new_tokens: Annotated[int, Field(ge=0, le=20_000)] = 1000

    prompts: Prompts = Prompts()
    show_text_stop: bool = False
    lora_rank: Annotated[int, Field(ge=0, le=256)] = 0
    activation_checkpointing: bool = False
    compile: bool = False

    order: Literal["alternating", "simultaneous"] = "alternating"
    segment_frames: Annotated[int, Field(ge=8, le=256)] = 32
    adversarial_ramp_steps: NonNegativeInt = 0

    architecture: Architecture = Architecture()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        "activation_checkpointing",
        "adversarial_ramp_steps",
        "clip_norm",
        "compile",
        "losses",
        "order",
        "prompts",
        "rates",
        "schedule",
    }
