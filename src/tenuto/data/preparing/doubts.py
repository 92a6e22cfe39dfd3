"""Which clips a person should listen to."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tenuto.data.outliers import count_sounds, pace_fault
from tenuto.data.preparing.journal import Journal
from tenuto.data.problems import printable
from tenuto.files import write_text
from tenuto.listening.whisper import Heard
from tenuto.ownership import Ledger, drafting
from tenuto.text.appending import append_lines
from tenuto.text.encodings import read_any_text

_HEADING = "Listen to these clips, and correct or remove their rows in metadata.csv.\n"
_PURPOSE = "doubts"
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


def write_doubts(
    path: Path, journal: Journal, listed: Mapping[str, str], gone: Collection[str]
) -> dict[str, list[str]]:
    """The least sure first. A clip whose row was edited or removed has been looked at."""
    found = []
    for recording, clip in journal.clips():
        transcript = journal.transcripts.get(clip.name)
        is_untouched = (
            transcript and listed.get(clip.name, "") == transcript.text and clip.name not in gone
        )
        if transcript and is_untouched and (doubts := [*transcript.doubts, *clip.doubts]):
            found.append((transcript, recording, clip, doubts))
    found.sort(key=lambda item: item[0].confidence)
    blocks = {}
    for transcript, recording, clip, doubts in found:
        minutes, seconds = divmod(int(clip.start), 60)
        origin = f"{printable(recording.path)} at {minutes // 60}:{minutes % 60:02}:{seconds:02}"
        blocks[clip.name] = (
            f"wavs/{clip.name}.wav (from {origin})\n"
            f"  Doubt: {'; '.join(doubts)}.\n  Text: {transcript.text}\n"
        )
    ledger = Ledger(path.parent, kept_in=journal.path.parent)
    with drafting(path.parent) as scratch:
        text = "\n".join([_HEADING, *blocks.values()]) if blocks else "No clip is in doubt.\n"
        write_text(draft := scratch / path.name, text)
        if ledger.may_write(path.name, _PURPOSE, draft):
            ledger.place({path.name: (draft, _PURPOSE)}, "it was just edited", "Run this again.")
        else:
            _add_to_notes(path, blocks, (journal.settings and journal.settings.language) or "en")
    return {clip.name: doubts for _, _, clip, doubts in found}


def _add_to_notes(path: Path, blocks: Mapping[str, str], language: str) -> None:
    """The file was edited, so it only gains the clips that it does not name."""
    named = set(re.findall(r"[\w-]+", read_any_text(path, None, language)))
    if new := [block for name, block in blocks.items() if name not in named]:
        append_lines(path, ["", *"\n".join([_HEADING, *new]).splitlines()], language)
