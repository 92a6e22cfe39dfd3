"""What the voices of all models do alike, in speaking and in checking an export."""

import logging
import unicodedata
from collections.abc import Sequence

import numpy as np

from tenuto.audio.files import Samples
from tenuto.errors import ExportError, InputError
from tenuto.models.interface import Speech
from tenuto.text.front_end import describe_symbols

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3

PAUSE_SECONDS = 0.15


def pause(sample_rate: int, seconds: float = PAUSE_SECONDS) -> Speech:
    """By default, the silence between two sentences."""
    return Speech(np.zeros(round(seconds * sample_rate), np.float32), sample_rate)


def speaker_row(name: str, speakers: Sequence[str], advice: str) -> int:
    """A name may be typed with its accents apart from their letters."""
    for spelling in (name, unicodedata.normalize("NFC", name)):
        if spelling in speakers:
            return speakers.index(spelling)
    raise InputError(f"speaker: this voice has no {name!r}. {advice}")


def report_unknown_symbols(unknown: Sequence[str], sounds: Sequence[str]) -> None:
    """Speech can do without punctuation, but not without those of `unknown` that are `sounds`."""
    if sounds:
        raise InputError(
            f"This voice has no symbol for {describe_symbols(sounds)}. "
            "Write those words another way, or fine-tune it on clips that have them."
        )
    if unknown:
        logger.warning("This voice lacks the punctuation %s; left out.", describe_symbols(unknown))


def export_difference(exported: Samples, expected: Samples, allowed: float = TOLERANCE) -> float:
    """The largest difference between an export's waveform and its model's, both [samples]."""
    difference = np.abs(exported - expected).max() if exported.shape == expected.shape else np.inf
    if not difference <= allowed:
        raise ExportError(
            f"The export's waveform differs from the model's by {difference:.2g} (allowed: "
            f"{allowed:g}), so it was discarded. Please report this as a bug."
        )
    return float(difference)
