"""The settings under `data`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    model_validator,
)

from tenuto.validation import Frozen

Column = Literal["audio", "speaker", "text", "phonemes", "ids", "unused"]
PathText = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path | int) else v)]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError) as error:
        raise ValueError("give a name such as cp1252, mac_roman or shift_jis") from error
    return name


class DataSettings(Frozen):
    columns: tuple[Column, ...] | None = None
    """What each column of the manifest holds, in order."""
    separator: Annotated[str, Field(pattern=r'^[^"\n]{1,5}$')] | None = None
    """What stands between the columns, such as `;` or `tab`."""
    quotes: Literal["csv", "text"] | None = None
    """Whether quotation marks enclose cells, as in CSV, or belong to the text."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The manifest's encoding, such as `cp1251`."""
    speaker_folders: bool | None = None
    """Whether each subfolder is one speaker. By default only in VCTK and LibriTTS."""
    audio_root: PathText | None = None
    """The folder in which the manifest's audio files lie."""
    lexicon: PathText | None = None
    """A file of words and their pronunciations."""
    validation: PathText | None = None
    """A manifest of clips to validate on, in place of clips held out from the data."""
    validation_clips: NonNegativeInt | None = None
    """How many clips to hold out for validation. By default 5%, from 2 to 100."""
    max_seconds: Annotated[float, Field(gt=0, le=120)] = 30.0
    """A longer clip is left out."""
    denoise: bool = True
    """Whether noisy clips are cleaned. Their files are never changed."""
    keep: tuple[
        Literal["clipped", "duplicate", "garbled", "ipa", "pace", "transcript", "voice"], ...
    ] = ()
    """Kinds of error to take as warnings, so that their clips are kept."""
    listen: bool | None = None
    """Whether to find wrong texts and other speakers. By default, in up to 90 minutes of speech."""
    whisper: PathText = "base"
    """The Whisper that finds wrong texts: a size, a hub name or a folder."""
    speaker_model: PathText = "auto"
    """What finds other speakers: CAM++'s file, folder or hub name, or `cepstral`."""
    max_left_out: Annotated[float, Field(ge=0, le=1)] = 0.25
    """Training is refused if errors cost more than this share of the audio."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = ("audio", "text") if self.columns is None else self.columns
        if columns.count("audio") != 1 or not {"text", "phonemes"} & set(columns):
            raise ValueError("columns must include audio once, and text or phonemes")
        if self.validation is not None and self.validation_clips is not None:
            raise ValueError("validation and validation_clips exclude each other")
        return self
