"""Cutting each recording that is new into clips."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tenuto.audio.decoding import AudioError
from tenuto.data.preparing import recordings
from tenuto.data.preparing.clips import ClipFolders, Draft
from tenuto.data.preparing.cuts import pieces_of, plan_clips, plan_phrases
from tenuto.data.preparing.journal import Journal, Recording
from tenuto.data.preparing.script.following import Follower
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.preparing.speakers import Speakers
from tenuto.data.problems import printable
from tenuto.errors import InputError, listed

logger = logging.getLogger(__name__)


def cut_all(
    sources: Sequence[Path],
    out: Path,
    journal: Journal,
    settings: PrepareSettings,
    listed_now: Collection[str],
    speakers: Speakers,
    follower: Follower | None,
) -> list[str]:
    """Returns what is wrong with each recording that could not be used."""
    failures, unscripted = [], []
    folders = ClipFolders(out, settings, listed_now)
    planned = [clip for _, clip in journal.clips()]
    was_emptied = not folders.has_any(planned)
    number = max((clip.number for clip in planned), default=0)
    script = follower.script.identity if follower else None
    for source in sources:
        try:
            # Two channels of one file may be two recordings.
            key = recordings.fingerprint(source) + (
                f"-{settings.channel}" if settings.channel else ""
            )
            if done := journal.recordings.get(key):
                _restore_if_lost(source, done, folders, journal, listed_now, was_emptied)
                unscripted += [str(source)] if script not in (None, done.script) else []
                continue
            if any(each.path == printable(str(source)) for each in journal.recordings.values()):
                logger.warning(
                    "%s is not what it was, so it is cut again. Its old clips stay.", source
                )
            drafts, seconds = _drafts(source, settings, speakers, follower)
            clips = tuple(folders.cut(source, drafts, number + 1))
        except AudioError as error:
            failures.append(printable(str(error)))
            continue
        kept = [clip.end - clip.start for clip in clips if not clip.aside]
        logger.info(
            "%s: %d clips hold %.1f of its %.1f minutes",
            *(source, len(kept), sum(kept) / 60, seconds / 60),
        )
        path = printable(str(source))
        journal.note(
            Recording(fingerprint=key, path=path, seconds=seconds, clips=clips, script=script)
        )
        number = clips[-1].number
    if unscripted:
        remark = f"{listed(unscripted, 5)} had been cut already, without this script."
        if len(unscripted) == len(sources):
            raise InputError(
                f"script: {remark} Correct the texts in metadata.csv and leave out --script, or "
                "choose a new --out."
            )
        logger.warning("%s Those clips stay as they are.", remark)
    return failures


def _restore_if_lost(
    source: Path,
    done: Recording,
    folders: ClipFolders,
    journal: Journal,
    listed_now: Collection[str],
    was_emptied: bool,
) -> None:
    clips = [clip for clip in done.clips if clip.name not in journal.aside]
    # A single clip that is gone was deleted on purpose.
    is_lost = not folders.has_any(clips) and (was_emptied or len(clips) > 1)
    wanted = [c for c in clips if c.name in listed_now or c.name not in journal.transcripts]
    if is_lost and wanted:
        logger.warning("%s: its %d clips are gone, so they are cut again.", source, len(wanted))
        folders.restore(source, wanted)
    else:
        logger.info("%s: already cut into %d clips", source, len(done.clips))


def _drafts(
    source: Path, settings: PrepareSettings, speakers: Speakers, follower: Follower | None
) -> tuple[list[Draft], float]:
    """And the recording's length."""
    activity = recordings.listen(source, settings.channel)
    # A hair less, so that no rounding takes a clip past the limit.
    longest = settings.max_seconds - 0.001
    if not (pieces := pieces_of(activity)):
        raise AudioError(f"{source} holds no speech. Leave it out, or record it again.")
    excerpts = partial(recordings.for_listening, source, channel=settings.channel)
    turns = speakers.turns(pieces, excerpts(pieces))
    if follower:
        phrases = plan_phrases(activity, longest, turns.starts)
        changes = {at for at, phrase in enumerate(phrases) if phrase.start in turns.starts}
        drafts = follower.drafts(source, phrases, changes, excerpts, longest)
    else:
        drafts = list(map(Draft, plan_clips(activity, longest, turns.starts)))
    for at, draft in enumerate(drafts):
        if draft.span.start in turns.shared:
            drafts[at] = replace(draft, aside="another speaker takes over, without a pause")
    return drafts, activity.seconds
