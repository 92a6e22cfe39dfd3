"""The settings of `prepare`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from tenuto.data.settings import PathText
from tenuto.validation import Frozen


class PrepareSettings(Frozen):
    language: str | None = None
    """The language that is spoken. By default, English."""
    whisper: PathText | None = None
    """A size, a hub name or a folder. By default `large-v3-turbo`, or on a CPU `small`."""
    device: str = "auto"
    channel: PositiveInt | None = None
    """The one channel to use, counted from 1. By default all are mixed."""
    speaker: Annotated[PathText, Field(pattern=r'^[^|"\t\r\n]+$')] | None = None
    """Whose the new clips are, if `metadata.csv` lists several speakers."""
    voices: Literal["main", "all"] = "main"
    """Whether to keep only the voice that is heard longest, and set the others' clips aside."""
    speaker_model: PathText = "auto"
    """What tells voices apart: CAM++'s file, folder or hub name, or `cepstral`."""
    denoise: bool = True
    """Clean the clips that are noisy, and keep their originals."""
    max_seconds: Annotated[float, Field(ge=3, le=30)] = 15.0
    """The length of the longest clip."""
    loudness: Annotated[float, Field(ge=-40, le=-10)] = -23.0
    """The level that each clip is brought to, in LUFS."""
    sample_rate: Annotated[int, Field(ge=8000, le=96_000)] | None = None
    """The clips' rate. By default the recording's, but at most 48,000."""

    # These shape the clips, so they hold for the whole dataset.
    FIXED: ClassVar[tuple[str, ...]] = ("max_seconds", "loudness", "sample_rate")
    # These hold for one call. The others are kept for the next.
    PASSING: ClassVar[tuple[str, ...]] = ("device", "channel", "speaker")
