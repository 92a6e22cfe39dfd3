"""Giving each new clip its text and its row."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from tenuto.audio.files import read_sound
from tenuto.audio.measures import measure
from tenuto.data.originals import original_of
from tenuto.data.preparing.aside import clip_file
from tenuto.data.preparing.doubts import transcript_doubts
from tenuto.data.preparing.journal import Journal, Transcript
from tenuto.data.preparing.metadata import Metadata, as_cell
from tenuto.errors import InputError, listed
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.whisper import Heard, Whisper, other_language
from tenuto.terminal import progress_bar

logger = logging.getLogger(__name__)

# A clip that its owner exchanged for a longer one is still heard.
_LONGEST_CLIP = 120
_UNLIKE = "it sounds unlike the other clips, as another speaker or another room would"


def transcribe_new_clips(
    out: Path, journal: Journal, metadata: Metadata, whisper: Whisper, unlike: Collection[str]
) -> None:
    """Also those that are set aside, which get no row. `unlike` may be of another voice."""
    new = [clip for _, clip in journal.clips() if clip.name not in journal.transcripts]
    files = {clip.name: file for clip in new if (file := clip_file(out, clip.name))}
    if gone := [f"{clip.name}.wav" for clip in new if clip.name not in files]:
        logger.warning("Removed from wavs, so not transcribed: %s", listed(gone))
    if not files:
        return
    # Before the slow part: it raises if the new rows' speaker is in doubt.
    if speaker := metadata.speaker():
        logger.info(
            "The new clips are listed as %r's. `--set speaker=NAME` names another.", speaker
        )

    def note(*found: tuple[str, str, float, list[str]]) -> None:
        metadata.add({name: text for name, text, _, _ in found if name not in journal.aside})
        journal.note(
            *(
                Transcript(
                    name=name,
                    text=text,
                    confidence=confidence,
                    doubts=(*doubts, *[_UNLIKE] * (name in unlike)),
                )
                for name, text, confidence, doubts in found
            )
        )

    note(*((c.name, c.text, 1.0, []) for c in new if c.text is not None and c.name in files))
    names = [name for name in files if name not in journal.transcripts]
    with progress_bar("Transcribing", len(names)) as advance:
        for start in range(0, len(names), whisper.batch_size):
            batch = names[start : start + whisper.batch_size]
            # Whisper hears through noise better than through what a denoiser leaves.
            paths = (original_of(files[name]) or files[name] for name in batch)
            sounds = [read_sound(path, _LONGEST_CLIP) for path in paths]
            heard = whisper.transcribe([sound.at_rate(SAMPLE_RATE) for sound in sounds])
            mind_the_language(heard, whisper.language, journal)
            doubts = (
                list(transcript_doubts(each, measure(sound).speech_seconds))
                for each, sound in zip(heard, sounds, strict=True)
            )
            texts, sureness = (as_cell(h.text) for h in heard), (h.confidence for h in heard)
            note(*zip(batch, texts, sureness, doubts, strict=True))
            advance(len(batch))


def mind_the_language(heard: Sequence[Heard], asked: str, journal: Journal) -> None:
    """Told the wrong language, Whisper translates, and the texts look fine."""
    if not journal.transcripts and (other := other_language(heard)):
        if not (journal.settings and journal.settings.language):
            raise InputError(
                f"language: the speech sounds like {other!r}, not English. Run the command again "
                f"with --language {other}, or with --language en if it is English."
            )
        logger.warning("The speech sounds like %r, but is transcribed as %r.", other, asked)
