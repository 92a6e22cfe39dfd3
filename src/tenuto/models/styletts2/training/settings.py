"""The settings of a StyleTTS 2 run. The defaults here are the reference's, for LJSpeech."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tenuto.data.settings import PathText
from tenuto.models.settings import RunSettings
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.speech_model import WAVLM
from tenuto.models.styletts2.networks.style_encoder import FEWEST_MEL_FRAMES
from tenuto.validation import Frozen

_MOST_MEL_FRAMES = 4800


class LossWeights(Frozen):
    mel: PositiveFloat = 5.0
    adversarial: NonNegativeFloat = 1.0
    slm: NonNegativeFloat = 1.0
    monotonic: NonNegativeFloat = 1.0
    transcript: NonNegativeFloat = 1.0
    f0: NonNegativeFloat = 1.0
    energy: NonNegativeFloat = 1.0
    duration: NonNegativeFloat = 1.0
    duration_logits: NonNegativeFloat = 20.0
    style: NonNegativeFloat = 1.0
    diffusion: NonNegativeFloat = 1.0


class SlmSettings(Frozen):
    """The speech model, and the adversarial step through it. Crops are in mel frames."""

    model: PathText = WAVLM
    sample_rate: Annotated[int, Field(ge=8000, le=48000, multiple_of=50)] = 16000
    texts: PathText | None = None
    shortest_text: NonNegativeInt = 50
    shortest_crop: Annotated[int, Field(ge=8, le=_MOST_MEL_FRAMES)] = 400
    longest_crop: Annotated[int, Field(ge=8, le=_MOST_MEL_FRAMES)] = 500
    batch_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    discriminator_every: PositiveInt = 10
    norm_limit: PositiveFloat = 5.0
    gradient_scale: NonNegativeFloat = 0.01
    sigma: PositiveFloat = 1.5

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shortest_crop > self.longest_crop:
            raise ValueError("shortest_crop (min_len) must not exceed longest_crop (max_len)")
        return self


class DiffusionSettings(Frozen):
    text_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    sigma_data: PositiveFloat = 0.2
    estimate_sigma_data: bool = True
    log_sigma_mean: Annotated[float, Field(ge=-10, le=10)] = -3.0
    log_sigma_std: Annotated[float, Field(ge=0, le=5)] = 1.0


class Pretrained(Frozen):
    """Files or folders of the utility models, for the parts that no base provides."""

    bert: PathText | None = None
    aligner: PathText | None = None
    pitch_extractor: PathText | None = None


class StyleTts2Settings(RunSettings):
    model: str = "styletts2"
    recipe: Literal["two_stage", "fine_tune"] = "two_stage"
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    # Factors on `learning_rate` after the first stage: PL-BERT's, and the decoder's.
    bert_rate: PositiveFloat = 0.1
    acoustic_rate: PositiveFloat = 0.1

    # Each gate counts epochs from 0, within its own half of the training.
    epochs_1st: PositiveInt = 200
    tma_epoch: NonNegativeInt = 50
    epochs_2nd: PositiveInt = 100
    diff_epoch: NonNegativeInt = 20
    joint_epoch: NonNegativeInt = 50
    checkpoint_epochs: PositiveInt | None = None

    crop_frames: Annotated[int, Field(gt=FEWEST_MEL_FRAMES, le=_MOST_MEL_FRAMES)] = 400
    activation_checkpointing: bool = False
    losses: LossWeights = LossWeights()
    slm: SlmSettings = SlmSettings()
    diffusion: DiffusionSettings = DiffusionSettings()
    pretrained: Pretrained = Pretrained()
    architecture: Architecture = Architecture()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        *("activation_checkpointing", "checkpoint_epochs", "crop_frames", "epochs_2nd", "losses"),
        *(f"slm.{key}" for key in SlmSettings.model_fields if key not in ("model", "sample_rate")),
    }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.joint_epoch < self.diff_epoch:
            raise ValueError(
                f"joint_epoch ({self.joint_epoch}) comes before diff_epoch ({self.diff_epoch}), "
                "but the joint stage needs style diffusion. Raise it, or lower diff_epoch"
            )
        return self
