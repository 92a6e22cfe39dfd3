"""The lists that tell a dataset's owner what to listen to, and what is still to be read."""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from tenuto.data.preparing.aside import ASIDE, AsideClip
from tenuto.data.preparing.journal import Journal
from tenuto.data.preparing.metadata import as_cell
from tenuto.data.preparing.script.reading import Break, Script
from tenuto.data.problems import printable
from tenuto.errors import listed
from tenuto.files import write_text
from tenuto.ownership import Ledger, drafting
from tenuto.text.appending import append_lines
from tenuto.text.encodings import read_any_text
from tenuto.text.splitting import sentences_of

logger = logging.getLogger(__name__)

_DOUBTFUL = "Listen to these clips, and correct or remove their rows in metadata.csv.\n"
_SET_ASIDE = "To take a clip back, move it to wavs and run `tenuto prepare` again.\n"


def list_doubts(out: Path, journal: Journal, doubtful: Mapping[str, Sequence[str]]) -> None:
    remarks = {name: f"Doubt: {'; '.join(doubts)}." for name, doubts in doubtful.items()}
    blocks, path = _blocks(journal, "wavs", remarks), out / "doubtful.txt"
    _keep_current(path, "doubts", journal, _DOUBTFUL, blocks, "No clip is in doubt.\n")
    if doubtful:
        logger.info("%s lists %d to listen to: %s", path, len(doubtful), listed([*doubtful]))


def list_aside(out: Path, journal: Journal, clips: Sequence[AsideClip]) -> None:
    if clips or (out / "set-aside.txt").exists():
        blocks = _blocks(journal, ASIDE, {c.name: f"Reason: {c.reason}." for c in clips})
        nothing = "No clip is set aside.\n"
        _keep_current(out / "set-aside.txt", "aside", journal, _SET_ASIDE, blocks, nothing)
    if clips:
        reasons = listed([printable(f"{clip.name}: {clip.reason}") for clip in clips], 20, "\n")
        logger.info(
            "%s lists %d that are left out:\n%s", out / "set-aside.txt", len(clips), reasons
        )


def list_unread(out: Path, journal: Journal, script: Script, texts: Mapping[str, str]) -> list[str]:
    """The sentences that none of the clips' `texts` holds whole. Their file can be a script."""
    read = {
        word
        for recording, clip in journal.clips()
        if recording.script == script.identity and clip.words and clip.name in texts
        for word in range(*clip.words)
    }
    # Clips of another script, such as this one before it was corrected, count by their texts.
    passages = [*texts.values(), " ".join(texts.values())]
    held = {as_cell(sentence) for passage in passages for sentence in sentences_of(passage)}
    ends = [at for at in range(len(script.words) + 1) if script.break_at(at) >= Break.SENTENCE]
    unread = [
        pair
        for pair in pairwise(ends)
        if not read.issuperset(range(*pair)) and as_cell(script.text(*pair)) not in held
    ]
    sentences, path = [script.text(*pair) for pair in unread], out / "unread.txt"
    # As this recording's script it must stay as it is, or the same command could not resume.
    is_the_script = path.resolve() == script.path.resolve()
    if (unread or path.exists()) and not is_the_script:
        text = "".join(f"{sentence}\n" for sentence in sentences)
        if not _replaced(path, "unread", journal, text):
            logger.info("%s has been edited, so it is not brought up to date.", path)
    # A script may be the whole book, so only the gaps within the reading are shown.
    start, end = min(read, default=0), max(read, default=0)
    gaps = [
        printable(f"{script.path}:{script.words[first].line}: {text}")
        for (first, last), text in zip(unread, sentences, strict=True)
        if start < last and first <= end
    ]
    if unread:
        logger.info("%d of the script's %d sentences are in no clip.", len(unread), len(ends) - 1)
    if gaps:
        logger.info("Skipped or left out:\n%s", listed(gaps, 20, "\n"))
    return sentences


def _blocks(journal: Journal, folder: str, remarks: Mapping[str, str]) -> dict[str, str]:
    origins = {clip.name: (recording, clip) for recording, clip in journal.clips()}
    blocks = {}
    for name, remark in remarks.items():
        recording, clip = origins[name]
        minutes, seconds = divmod(int(clip.start), 60)
        origin = f"{printable(recording.path)} at {minutes // 60}:{minutes % 60:02}:{seconds:02}"
        text = journal.transcripts[name].text if name in journal.transcripts else ""
        blocks[name] = f"{folder}/{name}.wav (from {origin})\n  {remark}\n  Text: {text}\n"
    return blocks


def _keep_current(
    path: Path, purpose: str, journal: Journal, heading: str, blocks: Mapping[str, str], empty: str
) -> None:
    """A file that was edited only gains the clips that it does not name."""
    text = "\n".join([heading, *blocks.values()]) if blocks else empty
    if not _replaced(path, purpose, journal, text):
        named = set(re.findall(r"[\w-]+", read_any_text(path, None, journal.language)))
        if new := [block for name, block in blocks.items() if name not in named]:
            append_lines(path, ["", *"\n".join([heading, *new]).splitlines()], journal.language)


def _replaced(path: Path, purpose: str, journal: Journal, text: str) -> bool:
    ledger = Ledger(path.parent, kept_in=journal.path.parent)
    with drafting(path.parent) as scratch:
        write_text(draft := scratch / path.name, text)
        if may_write := ledger.may_write(path.name, purpose, draft):
            ledger.place({path.name: (draft, purpose)}, "it was just edited", "Run this again.")
    return may_write
