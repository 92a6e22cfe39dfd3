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
    """The cut of audio that shows the GPT whose voice to use, and how long it is."""

    shortest_seconds: PromptSeconds = 3.0
    longest_seconds: PromptSeconds = 6.0
    other_clips: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of prompts that are cut from another clip of the same speaker."""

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
    """With `ramp`, the rate rises over 5% of each stage and then falls to a tenth."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay, which spares biases, norms and embeddings."""
    clip_norm: PositiveFloat | None = 1.0
    """The largest gradient norm of the DVAE and of the GPT."""
    losses: LossWeights = LossWeights()

    extend_vocabulary: bool | None = None
    """Add tokens for the data's new characters. By default, only for a new language."""
    new_tokens: Annotated[int, Field(ge=0, le=20_000)] = 1000
    """The most tokens of several characters that are added."""

    prompts: Prompts = Prompts()
    show_text_stop: bool = False
    """Whether audio codes see the text's stop token in training, as they do in speech."""
    lora_rank: Annotated[int, Field(ge=0, le=256)] = 0
    """Above 0, the GPT is frozen and LoRA adapters of this rank are trained."""
    activation_checkpointing: bool = False
    """Save memory by computing activations again for backward. Results do not change."""
    compile: bool = False
    """Run the GPT's layers and the decoder through `torch.compile`."""

    order: Literal["alternating", "simultaneous"] = "alternating"
    """Whether the discriminator steps before the decoder is scored, or with it."""
    segment_frames: Annotated[int, Field(ge=8, le=256)] = 32
    """How many frames of 256 samples of each clip are turned into audio in a step."""
    adversarial_ramp_steps: NonNegativeInt = 0
    """Steps until the discriminator's losses have their full weight."""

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
