"""The settings of `prepare`."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from tenuto.data.settings import PathText
from tenuto.validation import Frozen


class PrepareSettings(Frozen):
    language: str | None = None
    whisper: PathText | None = None
    device: str = "auto"
    channel: PositiveInt | None = None
    speaker: Annotated[PathText, Field(pattern=r'^[^|"\t\r\n]+$')] | None = None
    max_seconds: Annotated[float, Field(ge=3, le=30)] = 15.0
    loudness: Annotated[float, Field(ge=-40, le=-10)] = -23.0
    sample_rate: Annotated[int, Field(ge=8000, le=96_000)] | None = None

    # These shape the clips, so they hold for the whole dataset.
    FIXED: ClassVar[tuple[str, ...]] = ("max_seconds", "loudness", "sample_rate")
