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
    """The losses' weights. `pitch`, `voicing` and `envelope` train a harmonic source."""

    mel: PositiveFloat = 45.0
    kl: NonNegativeFloat = 1.0
    duration: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 1.0
    features: NonNegativeFloat = 1.0
    pitch: PositiveFloat = 60.0
    voicing: PositiveFloat = 10.0
    envelope: PositiveFloat = 15.0


def _known_cleaner(name: str) -> str:
    if name not in CLEANERS:
        raise ValueError(f"choose from {', '.join(CLEANERS)}")
    return name


class TextSettings(Frozen):
    """How a voice reads. A base decides all of this."""

    dialect: Literal["piper", "coqui"] = "piper"
    """Whose rules turn text into symbols."""
    units: Literal["phonemes", "characters"] = "phonemes"
    """What the voice reads."""
    cleaner: Annotated[str, AfterValidator(_known_cleaner)] | None = None
    """The name of a Coqui text cleaner, whose case and punctuation rules then apply."""
    symbols: Annotated[str, Field(max_length=50_000)] | None = None
    """The first symbols, to which the data adds what it needs. By default, Piper's."""
    blank: bool = True
    """Put a blank symbol between the others."""
    bounds: bool = True
    """Mark the start and the end of each text."""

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
    """The defaults here are Piper's."""

    recipe: Literal["full", "light", "revoice"] = "full"
    """The fine-tuning method. With a base, the default is `revoice`."""
    order: Literal["alternating", "simultaneous"] = "simultaneous"
    """Whether the discriminator steps before the generator is scored, or with it."""
    train_text: bool = True
    """Whether the text encoder and the durations learn."""
    match_pace: bool = True
    """Stretch durations that are not trained, so that they fit the speaker's pace."""
    segment_frames: Frames = 32
    """How many frames of each clip are turned into audio in a step."""
    losses: LossWeights = LossWeights()
    compile: bool = False
    """Run the decoder through `torch.compile`."""

    posterior_rate: PositiveFloat = 1.0
    """The factor on `learning_rate` for the posterior encoder and a harmonic source."""
    discriminator_rate: PositiveFloat = 0.5
    """The factor on `learning_rate` for the discriminator."""
    betas: tuple[Beta, Beta] = (0.8, 0.99)
    """AdamW's betas for the generator."""
    discriminator_betas: tuple[Beta, Beta] = (0.5, 0.9)
    """AdamW's betas for the discriminator."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay."""
    epsilon: PositiveFloat = 1e-9
    """AdamW's epsilon."""
    clip_norm: PositiveFloat | None = None
    """The largest gradient norm of each optimizer."""
    schedule: Literal["constant", "ramp"] = "constant"
    """With `ramp`, the rate rises and then falls over the stage. In `revoice` it only falls."""
    rise_steps: NonNegativeInt = 0
    """Under either schedule, the rate also rises from 0 over this many steps of `train`."""
    epoch_decay: Decay = 0.999875
    """The generator's rate is multiplied by this after each epoch."""
    discriminator_epoch_decay: Decay = 0.9999
    """The discriminator's rate is multiplied by this after each epoch."""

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
