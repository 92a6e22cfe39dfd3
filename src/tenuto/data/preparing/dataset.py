"""The steps of `prepare`: cut each recording, keep its main speaker, and give each clip a text."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tenuto.data.originals import ORIGINALS
from tenuto.data.preparing import lists
from tenuto.data.preparing.aside import list_those_taken_back, still_aside
from tenuto.data.preparing.cuts import MIN_SECONDS
from tenuto.data.preparing.cutting import cut_all
from tenuto.data.preparing.doubts import doubtful_clips
from tenuto.data.preparing.journal import Journal, opened
from tenuto.data.preparing.metadata import Metadata
from tenuto.data.preparing.recordings import find_recordings
from tenuto.data.preparing.script.following import Follower
from tenuto.data.preparing.script.reading import Script
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.preparing.speakers import Speakers
from tenuto.data.preparing.transcribing import mind_the_language, transcribe_new_clips
from tenuto.engine.runtime.hardware import warn_of_an_unused_card
from tenuto.errors import InputError, listed
from tenuto.listening.whisper import Whisper
from tenuto.validation import validated

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """By a clip's name, `doubtful` gives the reasons to listen, and `set_aside` why it is out.

    `unread` are the sentences of the script that no clip has.
    """

    folder: Path
    clips: int
    minutes: float
    doubtful: dict[str, list[str]]
    set_aside: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)


def prepare_dataset(
    paths: Sequence[Path], out: Path, given: Mapping[str, Any], script_file: Path | None = None
) -> Prepared:
    validated(PrepareSettings, given, "Settings")
    sources = find_recordings(paths, out)
    with opened(out) as journal:
        settings = _settings(journal, given)
        language = settings.language or "en"
        script = Script(script_file, language) if script_file else None
        warn_of_an_unused_card(settings.device)
        whisper = Whisper(
            language, settings.whisper, settings.device, spell_numbers=not script, quick=True
        )
        metadata = Metadata(out / "metadata.csv", language, settings.speaker)
        if not metadata.path.exists():
            texts = journal.transcripts.items()
            metadata.add({name: each.text for name, each in texts if name not in journal.aside})
        if not journal.transcripts:
            whisper.load()
        if settings != journal.settings:
            journal.note(settings)
        if names := list_those_taken_back(out, journal, metadata):
            logger.info("Taken back: %s", listed(names))
        mind = partial(mind_the_language, asked=whisper.language, journal=journal)
        speakers, follower = Speakers(settings), Follower(script, whisper, mind) if script else None
        failures = cut_all(sources, out, journal, settings, metadata.texts(), speakers, follower)
        unlike = speakers.keep_the_main_one(out, journal, metadata)
        transcribe_new_clips(out, journal, metadata, whisper, unlike)
        prepared = _conclude(out, journal, metadata, script)
    if failures:
        rest = "\nThe other recordings are prepared." if prepared.clips else ""
        raise InputError(listed(failures, 20, "\n") + rest)
    if not prepared.clips and prepared.set_aside:
        raise InputError(f"{out}: every clip was set aside. set-aside.txt there says why.")
    if not prepared.clips:
        raise InputError(f"{out}: no words were heard in any clip. Check the recordings.")
    logger.info("Read the texts and correct them. Then run `tenuto check` on this folder.")
    return prepared


def _settings(journal: Journal, given: Mapping[str, Any]) -> PrepareSettings:
    """The dataset's own settings hold unless given. Those of one call do not."""
    before = journal.settings
    stored = before.model_dump(exclude=set(before.PASSING)) if before else {}
    settings = validated(PrepareSettings, stored | dict(given), "Settings")
    fixed = [*settings.FIXED] if journal.recordings else []
    if journal.transcripts and (stored["language"] or "en")[:2] != (settings.language or "en")[:2]:
        fixed.append("language")
    for key in fixed:
        if getattr(settings, key) != stored[key]:
            raise InputError(
                f"{key}: this dataset was begun with {stored[key] or 'the default'}. "
                "Leave it so, or choose a new --out."
            )
    return settings


def _conclude(out: Path, journal: Journal, metadata: Metadata, script: Script | None) -> Prepared:
    texts = metadata.texts()
    gone = metadata.without_audio()
    if gone and len(gone) == len(texts):
        raise InputError(
            f"{out / 'wavs'}: has none of the clips that metadata.csv lists. Run `prepare` with "
            "the recordings that they came from, and they are cut again."
        )
    if gone:
        logger.warning(
            "metadata.csv lists clips that are gone: %s. Restore them, or remove their rows.",
            listed(sorted(gone)),
        )
    kept = {name: text for name, text in texts.items() if name not in gone}
    clips = [clip for _, clip in journal.clips() if clip.name in kept]
    accounted = texts.keys() | journal.aside.keys()
    if removed := [
        name for name, t in journal.transcripts.items() if t.text and name not in accounted
    ]:
        logger.info("Removed from metadata.csv, and left so: %s", listed(removed))
    lists.list_aside(out, journal, aside := list(still_aside(out, journal)))
    unread = lists.list_unread(out, journal, script, kept) if script and journal.recordings else []
    if noisy := sum((out / ORIGINALS / f"{clip.name}.wav").exists() for clip in clips):
        logger.info("%d noisy clips are cleaned. %s has them as recorded.", noisy, out / ORIGINALS)
    minutes = sum(max(clip.end - clip.start, MIN_SECONDS) for clip in clips) / 60
    logger.info("%s: %d clips, %.1f minutes", metadata.path, len(clips), minutes)
    lists.list_doubts(out, journal, doubtful := doubtful_clips(journal, texts, gone))
    reasons = {clip.name: clip.reason for clip in aside}
    return Prepared(out, len(clips), minutes, doubtful, reasons, unread)
