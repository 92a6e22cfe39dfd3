"""Which clips a person should listen to."""

import re
from collections.abc import Collection, Iterator, Mapping

from tenuto.data.outliers import count_sounds, pace_fault
from tenuto.data.preparing.journal import Journal
from tenuto.listening.whisper import Heard

_UNSURE_CLIP, _UNSURE_WORD = 0.7, 0.25
_REPEATS = re.compile(r"(.{4,40}?)\1{3}")


def transcript_doubts(heard: Heard, speech_seconds: float) -> Iterator[str]:
    if not heard.text:
        yield "no words were heard, so it is not listed"
        return
    if heard.other_language:
        yield f"it sounds like the language {heard.other_language!r}"
    if heard.has_number:
        yield "it has a number, which Whisper may have spelled wrongly"
    if _REPEATS.search(heard.text):
        yield "the text repeats itself"
    elif (fault := pace_fault(count_sounds(heard.text), speech_seconds)) and fault[0] == "error":
        yield "the text does not fit the clip's length"
    if heard.confidence < _UNSURE_CLIP:
        yield "Whisper is unsure of the text"
    elif heard.least_confidence < _UNSURE_WORD:
        yield f"Whisper is unsure of {heard.least_sure_word!r}"


def doubtful_clips(
    journal: Journal, listed: Mapping[str, str], gone: Collection[str]
) -> dict[str, list[str]]:
    """The least sure first. A clip whose row was edited or removed has been looked at."""
    found = []
    for _, clip in journal.clips():
        transcript = journal.transcripts.get(clip.name)
        if transcript and clip.name not in gone and clip.name not in journal.aside:
            doubts = [*transcript.doubts, *clip.doubts]
            if doubts and listed.get(clip.name, "") == transcript.text:
                found.append((transcript.confidence, clip.name, doubts))
    return {name: doubts for _, name, doubts in sorted(found)}
