"""The steps of `prepare`: cut each recording, then transcribe its clips."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tenuto.audio.decoding import AudioError
from tenuto.audio.files import read_sound
from tenuto.audio.measures import measure
from tenuto.data.preparing import recordings
from tenuto.data.preparing.clips import ClipFolder
from tenuto.data.preparing.cuts import MIN_SECONDS, plan_clips
from tenuto.data.preparing.doubts import transcript_doubts, write_doubts
from tenuto.data.preparing.journal import Journal, Recording, Transcript
from tenuto.data.preparing.metadata import Metadata, as_cell
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.problems import printable
from tenuto.data.reading.finding import is_hidden
from tenuto.engine.runtime.hardware import warn_of_an_unused_card
from tenuto.errors import InputError, listed
from tenuto.files import make_folder
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.whisper import Heard, Whisper
from tenuto.terminal import progress_bar
from tenuto.validation import validated

logger = logging.getLogger(__name__)

_STATE = ".prepare"
# A clip that its owner exchanged for a longer one is still heard.
_LONGEST_CLIP = 120


@dataclass(frozen=True)
class Prepared:
    """`doubtful` gives the reasons to listen to a clip, by its name."""

    folder: Path
    clips: int
    minutes: float
    doubtful: dict[str, list[str]]


def prepare_dataset(
    paths: Sequence[Path], out: Path, given: Mapping[str, Any], script: Path | None = None
) -> Prepared:
    if script:
        raise InputError("script: it cannot be followed yet. Leave it out.")
    validated(PrepareSettings, given, "Settings")
    sources = recordings.find_recordings(paths, out)
    with _opened(out) as journal:
        settings = _settings(journal, given)
        language = settings.language or "en"
        warn_of_an_unused_card(settings.device)
        whisper = Whisper(language, settings.whisper, settings.device, spell_numbers=True)
        metadata = Metadata(out / "metadata.csv", language, settings.speaker)
        if not metadata.path.exists():
            metadata.add({name: each.text for name, each in journal.transcripts.items()})
        if not journal.transcripts:
            whisper.load()
        if settings != journal.settings:
            journal.note(settings)
        failures = _cut_all(sources, out, journal, settings, metadata.texts())
        _transcribe(out, journal, metadata, whisper, may_doubt_language=settings.language is None)
        prepared = _conclude(out, journal, metadata)
    if failures:
        rest = "\nThe other recordings are prepared." if prepared.clips else ""
        raise InputError(listed(failures, 20, "\n") + rest)
    if not prepared.clips:
        raise InputError(f"{out}: no words were heard in any clip. Check the recordings.")
    logger.info("Read the texts and correct them. Then run `tenuto check` on this folder.")
    return prepared


@contextmanager
def _opened(out: Path) -> Iterator[Journal]:
    try:
        present = [path.name for path in make_folder(out).iterdir()]
        if _STATE not in present and not all(map(is_hidden, present)):
            raise InputError(
                f"{out}: holds files that `prepare` did not write. Choose a new folder."
            )
        with FileLock(make_folder(out / _STATE) / "lock", timeout=0):
            yield Journal(out / _STATE / "journal.jsonl")
    except Timeout as error:
        raise InputError(f"{out}: another `prepare` is working here. Wait for it.") from error
    except OSError as error:
        raise InputError(
            f"{error.filename or out}: cannot be written ({error.strerror}). Free some space or "
            "close the program that has it open, and run the command again."
        ) from error


def _settings(journal: Journal, given: Mapping[str, Any]) -> PrepareSettings:
    """The dataset's own settings hold unless given. The device, channel and speaker do not."""
    before = journal.settings
    stored = before.model_dump(exclude={"device", "channel", "speaker"}) if before else {}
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


def _cut_all(
    sources: Sequence[Path],
    out: Path,
    journal: Journal,
    settings: PrepareSettings,
    listed_now: Collection[str],
) -> list[str]:
    """Returns what is wrong with each recording that could not be used."""
    failures = []
    folder = ClipFolder(out / "wavs", settings, listed_now)
    planned = [clip for _, clip in journal.clips()]
    was_emptied = not folder.has_any(planned)
    number = max((clip.number for clip in planned), default=0)
    for source in sources:
        try:
            # Two channels of one file may be two recordings.
            key = recordings.fingerprint(source) + (
                f"-{settings.channel}" if settings.channel else ""
            )
            if done := journal.recordings.get(key):
                # A single clip that is gone was deleted on purpose.
                is_lost = not folder.has_any(done.clips) and (was_emptied or len(done.clips) > 1)
                wanted = [
                    c
                    for c in done.clips
                    if c.name in listed_now or c.name not in journal.transcripts
                ]
                if is_lost and wanted:
                    logger.warning(
                        "%s: its %d clips are gone, so they are cut again.", source, len(wanted)
                    )
                    folder.restore(source, wanted)
                else:
                    logger.info("%s: already cut into %d clips", source, len(done.clips))
                continue
            if any(each.path == printable(str(source)) for each in journal.recordings.values()):
                logger.warning(
                    "%s is not what it was, so it is cut again. Its old clips stay.", source
                )
            recording = _cut(source, key, number + 1, folder, settings)
        except AudioError as error:
            failures.append(printable(str(error)))
            continue
        journal.note(recording)
        number = recording.clips[-1].number
    return failures


def _cut(
    source: Path, key: str, number: int, folder: ClipFolder, settings: PrepareSettings
) -> Recording:
    activity = recordings.listen(source, settings.channel)
    # A hair less, so that no rounding takes a clip past the limit.
    spans = plan_clips(activity, settings.max_seconds - 0.001)
    if not spans:
        raise AudioError(f"{source} holds no speech. Leave it out, or record it again.")
    clips = folder.cut(source, spans, number)
    kept = sum(span.end - span.start for span in spans)
    logger.info(
        "%s: %d clips hold %.1f of its %.1f minutes",
        source,
        len(clips),
        kept / 60,
        activity.seconds / 60,
    )
    return Recording(
        fingerprint=key, path=printable(str(source)), seconds=activity.seconds, clips=tuple(clips)
    )


def _transcribe(
    out: Path, journal: Journal, metadata: Metadata, whisper: Whisper, may_doubt_language: bool
) -> None:
    paths = [
        out / "wavs" / f"{c.name}.wav"
        for _, c in journal.clips()
        if c.name not in journal.transcripts
    ]
    if gone := [path.name for path in paths if not path.exists()]:
        logger.warning("Removed from wavs, so not transcribed: %s", listed(gone))
    paths = [path for path in paths if path.exists()]
    if not paths:
        return
    # Before the slow part: it raises if the new rows' speaker is in doubt.
    if speaker := metadata.speaker():
        logger.info(
            "The new clips are listed as %r's. `--set speaker=NAME` names another.", speaker
        )
    whisper.load()
    with progress_bar("Transcribing", len(paths)) as advance:
        for start in range(0, len(paths), whisper.batch_size):
            batch = paths[start : start + whisper.batch_size]
            sounds = [read_sound(path, _LONGEST_CLIP) for path in batch]
            heard = whisper.transcribe([sound.at_rate(SAMPLE_RATE) for sound in sounds])
            if not journal.transcripts:
                _mind_the_language(heard, whisper.language, may_doubt_language)
            transcripts = [
                Transcript(
                    name=path.stem,
                    text=as_cell(each.text),
                    confidence=each.confidence,
                    doubts=tuple(transcript_doubts(each, measure(sound).speech_seconds)),
                )
                for path, sound, each in zip(batch, sounds, heard, strict=True)
            ]
            metadata.add({each.name: each.text for each in transcripts})
            journal.note(*transcripts)
            advance(len(batch))


def _mind_the_language(heard: Sequence[Heard], asked: str, may_refuse: bool) -> None:
    """Told the wrong language, Whisper translates, and the texts look fine."""
    other, count = Counter(each.other_language for each in heard).most_common(1)[0]
    if other and count * 2 > len(heard):
        if may_refuse:
            raise InputError(
                f"language: the speech sounds like {other!r}, not English. Run the command again "
                f"with --language {other}, or with --language en if it is English."
            )
        logger.warning("The speech sounds like %r, but is transcribed as %r.", other, asked)


def _conclude(out: Path, journal: Journal, metadata: Metadata) -> Prepared:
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
    clips = [clip for _, clip in journal.clips() if clip.name in texts and clip.name not in gone]
    if removed := [name for name, t in journal.transcripts.items() if t.text and name not in texts]:
        logger.info("Removed from metadata.csv, and left so: %s", listed(removed))
    doubtful = write_doubts(out / "doubtful.txt", journal, texts, gone)
    minutes = sum(max(clip.end - clip.start, MIN_SECONDS) for clip in clips) / 60
    logger.info("%s: %d clips, %.1f minutes", metadata.path, len(clips), minutes)
    if doubtful:
        logger.info(
            "%s lists %d to listen to: %s", out / "doubtful.txt", len(doubtful), listed([*doubtful])
        )
    return Prepared(out, len(clips), minutes, doubtful)
