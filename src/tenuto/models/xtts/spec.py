"""What defines an XTTS voice, apart from its weights."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.validation import Frozen

INPUT_RATE = 22050
OUTPUT_RATE = 24000
SAMPLES_PER_CODE = 1024
CODES_PER_SECOND = INPUT_RATE / SAMPLES_PER_CODE
HOP_SIZE = 256
MEL_BINS = 80
PROMPT_VECTORS = 32
SPEAKER_SIZE = 512

Seconds = Annotated[int, Field(ge=1, le=120)]


class Architecture(Frozen):
    """The defaults are those of XTTS v2."""

    layers: Annotated[int, Field(ge=1, le=128)] = 30
    width: Annotated[int, Field(ge=16, le=8192, multiple_of=8)] = 1024
    heads: PositiveInt = 16
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    text_positions: Annotated[int, Field(ge=16, le=8192)] = 404
    code_positions: Annotated[int, Field(ge=24, le=8192)] = 608
    codebook_size: Annotated[int, Field(ge=2, le=65536)] = 1024
    code_channels: Annotated[int, Field(ge=1, le=4096)] = 512
    dvae_channels: Annotated[int, Field(ge=1, le=4096)] = 512
    # No wider than coqui-tts builds them, so that every voice can be exported.
    decoder_channels: Annotated[int, Field(ge=16, le=512, multiple_of=16)] = 512
    speaker_channels: Annotated[int, Field(ge=8, le=32, multiple_of=8)] = 32
    discriminator_channels: Literal[32, 64, 128, 256, 512, 1024] = 1024
    discriminator_periods: tuple[Annotated[int, Field(ge=2, le=64)], ...] = (2, 3, 5, 7, 11)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self

    @property
    def most_tokens(self) -> int:
        """The limit of coqui-tts, which counts the language's tag."""
        return self.text_positions - 3

    @property
    def most_codes(self) -> int:
        return self.code_positions - 6


class Sampling(Frozen):
    """The defaults are those of the published model."""

    temperature: Annotated[float, Field(ge=0, le=10)] = 0.75
    """How freely each audio code is drawn. 0 always takes the likeliest."""
    top_k: Annotated[int, Field(ge=0)] = 50
    """Draw among this many of the likeliest codes. 0 keeps every code."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.85
    """Draw among the likeliest codes that together have this probability."""
    repetition_penalty: Annotated[float, Field(ge=0.1, le=100)] = 5.0
    """Above 1, a code that has occurred becomes less likely."""
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    """Above 1 is faster."""
    split_sentences: bool = True
    """Speak sentence by sentence."""
    seconds_per_character: PositiveFloat | None = 0.14
    """A sentence may last 1.2 s plus this for each character. null allows the full 28 s."""
    retries: Annotated[int, Field(ge=0, le=10)] = 1
    """How often a sentence that does not stop is drawn again, before it is faded out."""
    stream_codes: PositiveInt = 20
    """Audio codes between the pieces of a stream."""

    reference_seconds: Seconds = 30
    """How much is heard of each reference recording."""
    prompt_seconds: Seconds = 30
    """How much of all reference recordings makes the prompt."""
    prompt_chunk_seconds: Seconds = 4
    """The length of the chunks in which the prompt is heard."""
    normalise_reference: bool = False
    """Scale each reference recording to the same peak."""


class VoiceSpec(Frozen):
    """`tokenizer` is the text of a `vocab.json`.

    A speaker is either fixed, as the vectors that a speakers file held, or recorded, with so
    many samples of reference audio. Only a recording can follow the weights as they train.
    """

    format_version: Literal[1] = 1
    architecture: Architecture
    tokenizer: str
    language: str = "en"
    lexicon: dict[str, str] = Field(default_factory=dict)
    # Whether its clips' texts were normalised. A resume must give them the same tokens.
    normalises: bool = False
    sampling: Sampling = Sampling()
    fixed_speakers: tuple[str, ...] = ()
    recorded_speakers: dict[str, PositiveInt] = Field(default_factory=dict)
    default_speaker: str | None = None
    trained_with_text_stop: bool = False
    licence: str | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer)

    @property
    def speakers(self) -> tuple[str, ...]:
        return (*self.recorded_speakers, *self.fixed_speakers)

    def changed(self, **fields: object) -> "VoiceSpec":
        """`model_copy` would keep the cached vocabulary."""
        kept = {name: getattr(self, name) for name in VoiceSpec.model_fields}
        return VoiceSpec.model_validate(kept | fields)
