"""A text of several paragraphs as speech."""

from collections.abc import Iterable, Iterator

from tenuto.models.interface import Speech
from tenuto.models.voices import PAUSE_SECONDS, pause
from tenuto.text.layout import Gap

# In seconds, beside the silence that a voice leaves at a sentence's ends.
_PAUSES: dict[Gap, float] = {
    "sentence": PAUSE_SECONDS,
    "item": 0.35,
    "paragraph": 0.75,
    "heading": 1.2,
    "section": 1.6,
}


def narrated(
    passages: Iterable[tuple[Gap, Iterator[Speech]]], sample_rate: int | None = None
) -> Iterator[Speech]:
    """With the pauses between them. `sample_rate` is that of any speech that came before."""
    for gap, pieces in passages:
        if sample_rate:
            yield pause(sample_rate, _PAUSES[gap])
        for piece in pieces:
            sample_rate = piece.sample_rate
            yield piece
