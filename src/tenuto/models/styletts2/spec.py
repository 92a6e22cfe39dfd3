"""Everything about a voice but its weights. It is stored in checkpoints and in exports."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.symbols import BOUNDARY, REFERENCE_SYMBOLS, Spelling
from tenuto.validation import Frozen

WAVLM = "microsoft/wavlm-base-plus"

Skill = Literal["acoustic", "prosody", "diffusion"]
SKILLS: tuple[Skill, ...] = ("acoustic", "prosody", "diffusion")
Share = Annotated[float, Field(ge=0, le=1)]


class VoiceSpec(Frozen):
    version: Literal[1] = 1
    architecture: Architecture = Architecture()
    symbols: dict[str, NonNegativeInt] = REFERENCE_SYMBOLS
    spelling: Spelling = "espeak"
    language: str = "en-us"
    lexicon: dict[str, str] = Field(default_factory=dict)
    # Whether its clips' texts were normalised. A resume must give them the same tokens.
    normalises: bool = False
    # Each has a stored reference clip.
    speakers: tuple[str, ...] = ()
    learned: tuple[Skill, ...] = SKILLS
    # Where training had no pretrained utility model to start from.
    guided_aligner: bool = False
    pitch_from: Literal["extractor", "yin"] = "extractor"
    speech_model: str = WAVLM
    # Whether to speak as the reference's demo notebooks do, with their small corrections.
    like_the_demos: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.symbols.values(), default=0) >= self.architecture.symbol_rows:
            raise ValueError("a symbol's id lies beyond the model's embedding table")
        return self

    @property
    def most_symbols(self) -> int:
        return self.architecture.bert_positions - 2

    def having_learned(self, skills: Iterable[str]) -> Self:
        known = {*self.learned, *skills}
        return self.model_copy(update={"learned": tuple(s for s in SKILLS if s in known)})

    def encode(self, symbols: Iterable[str]) -> list[int]:
        return [BOUNDARY, *(self.symbols[symbol] for symbol in symbols), BOUNDARY]

    def encode_known(self, symbols: str) -> list[int]:
        """For stock sentences, whose meaning does not matter: what does not fit is left out."""
        return self.encode(s for s in symbols[: self.most_symbols] if s in self.symbols)


class SpeechSettings(Frozen):
    """What `say` takes with `--set`."""

    speed: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    """Above 1 is faster."""
    noise: Annotated[float, Field(ge=0, le=4)] = 1.0
    """A factor on the noise in the decoder's source."""
    lexicon: str | None = None
    """A file of words and their pronunciations."""


class DiffusionSpeechSettings(SpeechSettings):
    diffusion_steps: Annotated[int, Field(ge=2, le=200)] = 5
    """More steps give more varied styles."""
    embedding_scale: Annotated[float, Field(ge=0, le=10)] = 1.0
    """Above 1, the style follows the text more strongly."""
    alpha: Share = 0.3
    """How much of the timbre comes from the sampled style, and not from the reference."""
    beta: Share = 0.7
    """How much of the prosody comes from the sampled style, and not from the reference."""
    continuity: Share = 0.7
    """The share of each sentence's style that carries over into the next."""
