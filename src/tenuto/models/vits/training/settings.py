"""The settings of a VITS run."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat

from tenuto.audio.spectrogram import AudioFormat
from tenuto.models.settings import RunSettings
from tenuto.models.vits.spec import Architecture

Beta = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(gt=0, le=1)]
Frames = Annotated[int, Field(ge=8, le=1024)]


class LossWeights(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mel: PositiveFloat = 45.0
    kl: NonNegativeFloat = 1.0
    duration: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 1.0
    features: NonNegativeFloat = 1.0


class VitsSettings(RunSettings):
    """The defaults here are Piper's recipe."""

    recipe: Literal["full", "light"] = "full"
    order: Literal["alternating", "simultaneous"] = "simultaneous"
    # Whether the text encoder and the durations learn.
    train_text: bool = True
    segment_frames: Frames = 32
    losses: LossWeights = LossWeights()

    # Factors on `learning_rate`.
    posterior_rate: PositiveFloat = 1.0
    discriminator_rate: PositiveFloat = 0.5
    betas: tuple[Beta, Beta] = (0.8, 0.99)
    discriminator_betas: tuple[Beta, Beta] = (0.5, 0.9)
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat | None = None
    # `ramp` rises and then falls over the stage; both kinds also decay with each epoch.
    schedule: Literal["constant", "ramp"] = "constant"
    epoch_decay: Decay = 0.999875
    discriminator_epoch_decay: Decay = 0.9999

    audio: AudioFormat = AudioFormat()
    architecture: Architecture = Architecture()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        "clip_norm",
        "discriminator_rate",
        "losses",
        "order",
        "posterior_rate",
        "schedule",
        "segment_frames",
    }
