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
    separator: Annotated[str, Field(pattern=r'^[^"\n]{1,5}$')] | None = None
    quotes: Literal["csv", "text"] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    speaker_folders: bool | None = None
    audio_root: PathText | None = None
    lexicon: PathText | None = None
    validation: PathText | None = None
    validation_clips: NonNegativeInt | None = None
    max_seconds: Annotated[float, Field(gt=0, le=120)] = 30.0
    keep: tuple[Literal["clipped", "duplicate", "garbled", "ipa", "pace"], ...] = ()
    max_left_out: Annotated[float, Field(ge=0, le=1)] = 0.25

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = ("audio", "text") if self.columns is None else self.columns
        if columns.count("audio") != 1 or not {"text", "phonemes"} & set(columns):
            raise ValueError("columns must include audio once, and text or phonemes")
        if self.validation is not None and self.validation_clips is not None:
            raise ValueError("validation and validation_clips exclude each other")
        return self
