"""The settings of a Kokoro run, and their defaults for a CPU, a GPU and the `tiny` preset."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tenuto.data.settings import PathText
from tenuto.models.planning import Layer
from tenuto.models.settings import RunSettings
from tenuto.models.styletts2.networks.speech_model import BUILT_IN
from tenuto.models.styletts2.settings import SlmSettings
from tenuto.validation import Frozen

AUTO = "auto"


class KokoroLosses(Frozen):
    mel: PositiveFloat = 0.5
    """Each frame's spectrum, apart from what all frames have in common."""
    tilt: NonNegativeFloat = 0.03
    """What all frames' spectra have in common, which is mostly the microphone's doing."""
    statistics: NonNegativeFloat = 3.0
    """The speech model's average states, for each class of sound. It needs no exact alignment."""
    slm: NonNegativeFloat = 2.0
    """The speech model's states in each frame, after the stage `pack`."""
    adversarial: NonNegativeFloat = 0.1
    """The discriminators' opinion, in the stage `joint`."""
    duration: PositiveFloat = 1.0
    """Each token's length."""
    pace: NonNegativeFloat = 12.0
    """The whole clip's length."""
    f0: PositiveFloat = 0.3
    """Each frame's pitch, in semitones."""
    f0_spread: NonNegativeFloat = 0.5
    """How often each pitch occurs, which keeps the melody from going flat."""
    voicing: NonNegativeFloat = 1.0
    """Which frames have a pitch."""
    energy: NonNegativeFloat = 0.5
    """Each frame's loudness."""


class KokoroSlmSettings(SlmSettings):
    """The speech model, and the adversarial step through it. Crops are in mel frames."""

    model: PathText = AUTO
    """A hub name or a folder. `auto` is WavLM, or wav2vec2-base-960h if that cannot be had."""
    layers: Annotated[int, Field(ge=1, le=64)] = 6
    """How many of its layers are run. The first ones know the most about the speaker."""
    generator_every: PositiveInt = 4
    """Steps between the updates that this step gives the predictor."""
    shortest_crop: Annotated[int, Field(ge=8, le=4800)] = 80
    longest_crop: Annotated[int, Field(ge=8, le=4800)] = 120
    discriminator_every: PositiveInt = 4


class KokoroSettings(RunSettings):
    model: str = "kokoro"
    voices: PathText | None = None
    """A folder or file of the stock voices to start from. By default, those of the base."""
    batch_size: PositiveInt = 1
    learning_rate: PositiveFloat = 1e-4
    pack_rate: PositiveFloat = 300.0
    """The factor on `learning_rate` for the packs."""
    predictor_rate: PositiveFloat = 0.5
    """The factor on `learning_rate` for the predictor of durations, pitch and energy."""
    discriminator_rate: PositiveFloat = 10.0
    """The factor on `learning_rate` for the discriminators."""
    train_vocoder: bool = False
    """Train all of the vocoder too, and not only its styles' biases. A step takes longer."""
    crop_frames: Annotated[int, Field(ge=40, le=4800)] = 120
    """The most mel frames of a clip that are turned into audio. A second has 80."""
    round_crops: bool = False
    """Shorten the crops of short clips to a few lengths. It is on by default on a GPU."""
    activation_checkpointing: bool = False
    """Save memory by computing activations again for backward. Results do not change."""
    losses: KokoroLosses = KokoroLosses()
    slm: KokoroSlmSettings = KokoroSlmSettings()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        *("activation_checkpointing", "crop_frames", "round_crops", "losses"),
        *("pack_rate", "predictor_rate", "discriminator_rate"),
        *(
            f"slm.{key}"
            for key in KokoroSlmSettings.model_fields
            if key not in ("model", "sample_rate", "layers")
        ),
    }


PRESETS: dict[str, Layer] = {
    "tiny": {
        "steps": 20,
        "quality": {"share": 0},
        "batch_size": 2,
        "learning_rate": 1e-3,
        "pack_rate": 30.0,
        "discriminator_rate": 3.0,
        "crop_frames": 60,
        "slm": {
            "model": BUILT_IN,
            "shortest_crop": 20,
            "longest_crop": 60,
            "generator_every": 2,
            "discriminator_every": 2,
        },
    }
}
ON_A_GPU: Layer = {
    "batch_size": 4,
    "crop_frames": 200,
    "slm": {"longest_crop": 200, "generator_every": 2, "discriminator_every": 2},
}
