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
from tenuto.models.styletts2.networks.style_encoder import FEWEST_MEL_FRAMES
from tenuto.models.styletts2.spec import WAVLM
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
    """A hub name or a folder of any model like WavLM."""
    sample_rate: Annotated[int, Field(ge=8000, le=48000, multiple_of=50)] = 16000
    """The rate at which that model hears."""
    texts: PathText | None = None
    """A file of texts for this step to speak, one a line, as words or as phonemes."""
    shortest_text: NonNegativeInt = 50
    """The fewest symbols that such a text may have."""
    shortest_crop: Annotated[int, Field(ge=8, le=_MOST_MEL_FRAMES)] = 400
    """The fewest frames of a clip that this step takes."""
    longest_crop: Annotated[int, Field(ge=8, le=_MOST_MEL_FRAMES)] = 500
    """The most frames of a clip that this step takes."""
    batch_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The part of each batch that this step takes."""
    discriminator_every: PositiveInt = 10
    """Steps between the updates of this step's discriminator."""
    norm_limit: PositiveFloat = 5.0
    """The predictor's gradient norm above which this step's gradients are scaled down."""
    gradient_scale: NonNegativeFloat = 0.01
    """The factor on this step's gradients for the durations and for diffusion."""
    sigma: PositiveFloat = 1.5
    """The width of the soft alignment through which the durations learn."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shortest_crop > self.longest_crop:
            raise ValueError("shortest_crop (min_len) must not exceed longest_crop (max_len)")
        return self


class DiffusionSettings(Frozen):
    text_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """How often diffusion is trained without the text."""
    sigma_data: PositiveFloat = 0.2
    """The standard deviation that the styles are taken to have."""
    estimate_sigma_data: bool = True
    """Measure `sigma_data` during training."""
    log_sigma_mean: Annotated[float, Field(ge=-10, le=10)] = -3.0
    """The mean of the logarithm of the noise levels in training."""
    log_sigma_std: Annotated[float, Field(ge=0, le=5)] = 1.0
    """The standard deviation of that logarithm."""


class Pretrained(Frozen):
    """Files or folders of the utility models, for the parts that no base provides."""

    bert: PathText | None = None
    aligner: PathText | None = None
    pitch_extractor: PathText | None = None


class StyleTts2Settings(RunSettings):
    model: str = "styletts2"
    recipe: Literal["two_stage", "fine_tune"] = "two_stage"
    """The training method, which follows from the base."""
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    bert_rate: PositiveFloat = 0.1
    """The factor on `learning_rate` for PL-BERT, after the first stage."""
    acoustic_rate: PositiveFloat = 0.1
    """The factor on `learning_rate` for the decoder and style encoder, after the first stage."""

    epochs_1st: PositiveInt = 200
    """The length of the first stage."""
    tma_epoch: NonNegativeInt = 50
    """The epoch of the first stage, counted from 0, at which `tma` begins."""
    epochs_2nd: PositiveInt = 100
    """The length of the second stage, or of fine-tuning."""
    diff_epoch: NonNegativeInt = 20
    """The epoch of the second stage, counted from 0, at which `diffusion` begins."""
    joint_epoch: NonNegativeInt = 50
    """The epoch of the second stage, counted from 0, at which `joint` begins."""
    checkpoint_epochs: PositiveInt | None = None
    """Epochs between checkpoints."""

    crop_frames: Annotated[int, Field(gt=FEWEST_MEL_FRAMES, le=_MOST_MEL_FRAMES)] = 400
    """The most mel frames of a clip that are turned into audio. A second has 80."""
    round_crops: bool = False
    """Shorten the crops of short clips to a few lengths. It is on by default on a GPU."""
    activation_checkpointing: bool = False
    """Save memory by computing activations again for backward. Results do not change."""
    losses: LossWeights = LossWeights()
    slm: SlmSettings = SlmSettings()
    diffusion: DiffusionSettings = DiffusionSettings()
    pretrained: Pretrained = Pretrained()
    architecture: Architecture = Architecture()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        *("activation_checkpointing", "checkpoint_epochs", "crop_frames", "epochs_2nd", "losses"),
        "round_crops",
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
