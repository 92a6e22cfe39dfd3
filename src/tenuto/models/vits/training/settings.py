"""The settings of a VITS run."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from tenuto.audio.spectrogram import AudioFormat
from tenuto.errors import InputError, listed
from tenuto.models.settings import RunSettings
from tenuto.models.vits.spec import Architecture, Sampling
from tenuto.text.cleaners import CLEANERS
from tenuto.text.front_end import FrontEnd
from tenuto.validation import Frozen

Beta = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(gt=0, le=1)]
Frames = Annotated[int, Field(ge=8, le=1024)]


class LossWeights(Frozen):
    mel: PositiveFloat = 45.0
    kl: NonNegativeFloat = 1.0
    duration: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 1.0
    features: NonNegativeFloat = 1.0
    # Of a voice with harmonics.
    pitch: PositiveFloat = 60.0
    voicing: PositiveFloat = 10.0
    envelope: PositiveFloat = 15.0


def _known_cleaner(name: str) -> str:
    if name not in CLEANERS:
        raise ValueError(f"choose from {', '.join(CLEANERS)}")
    return name


class TextSettings(Frozen):
    """How a voice reads. `symbols` is its first table, to which the data adds what it needs."""

    dialect: Literal["piper", "coqui"] = "piper"
    units: Literal["phonemes", "characters"] = "phonemes"
    cleaner: Annotated[str, AfterValidator(_known_cleaner)] | None = None
    symbols: Annotated[str, Field(max_length=50_000)] | None = None
    blank: bool = True
    bounds: bool = True

    @classmethod
    def of(cls, front_end: FrontEnd) -> Self:
        rules = front_end.model_dump(include={"dialect", "units", "cleaner"})
        return cls(**rules, blank=bool(front_end.blank), bounds=bool(front_end.start))

    def front_end(self, language: str, base: FrontEnd | None) -> FrontEnd:
        if base is not None:
            own = self.of(base).model_dump(exclude={"symbols"})
            changed = [f"text.{name}" for name in own if own[name] != getattr(self, name)]
            changed += ["text.symbols"] if base.unknown(self.symbols or "") else []
            if changed:
                raise InputError(f"{listed(changed)}: the base decides this. Leave it out.")
            return base
        changes = self.model_dump(include={"dialect", "units", "cleaner"})
        if self.symbols is not None:
            # Piper's blank, start and end take the first three rows.
            rows = enumerate(dict.fromkeys(self.symbols), 3)
            changes["symbols"] = {symbol: (row,) for row, symbol in rows}
        changes |= {} if self.blank else {"blank": ()}
        changes |= {} if self.bounds else {"start": (), "end": ()}
        return FrontEnd.default(language).model_copy(update=changes)


class VitsSettings(RunSettings):
    """The defaults here are Piper's recipe."""

    recipe: Literal["full", "light", "revoice"] = "full"
    order: Literal["alternating", "simultaneous"] = "simultaneous"
    # Whether the text encoder and the durations learn.
    train_text: bool = True
    # Whether durations that do not learn are stretched to the speaker's pace.
    match_pace: bool = True
    segment_frames: Frames = 32
    losses: LossWeights = LossWeights()
    compile: bool = False

    # Factors on `learning_rate`.
    posterior_rate: PositiveFloat = 1.0
    discriminator_rate: PositiveFloat = 0.5
    betas: tuple[Beta, Beta] = (0.8, 0.99)
    discriminator_betas: tuple[Beta, Beta] = (0.5, 0.9)
    weight_decay: NonNegativeFloat = 0.01
    epsilon: PositiveFloat = 1e-9
    clip_norm: PositiveFloat | None = None
    # `ramp` rises and then falls over the stage; both kinds also decay with each epoch.
    schedule: Literal["constant", "ramp"] = "constant"
    # Under either schedule, the rates also rise from 0 over the first steps of `train`.
    rise_steps: NonNegativeInt = 0
    epoch_decay: Decay = 0.999875
    discriminator_epoch_decay: Decay = 0.9999

    audio: AudioFormat = AudioFormat()
    architecture: Architecture = Architecture()
    text: TextSettings = TextSettings()
    sampling: Sampling = Sampling()

    CHANGEABLE: ClassVar[frozenset[str]] = RunSettings.CHANGEABLE | {
        "clip_norm",
        "compile",
        "discriminator_rate",
        "losses",
        "order",
        "posterior_rate",
        "rise_steps",
        "schedule",
        "segment_frames",
    }
