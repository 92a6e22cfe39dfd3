"""Exporting a voice for another program."""

import logging
import re
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, make_folder, write_text
from tenuto.ownership import Ledger, drafting
from tenuto.quality.verdict import repeat_a_bad_verdict
from tenuto.terminal import doing
from tenuto.workflows.licensing import NOTICE_SUFFIX, announce, licence_of
from tenuto.workflows.voices import load_voice, place_of, run_of

logger = logging.getLogger(__name__)

# Piper's voices share a folder. These are one voice's files, though their names do not say so.
_BESIDE_A_PIPER_VOICE = ("tokens.txt", "pronunciations.txt")
_OF_NO_VOICE = "espeak-ng-data"


@explaining_file_errors()
def export(voice: str | Path, format: str, out: str | Path, *, name: str | None = None) -> Path:
    """Write the voice into the folder `out`, and return the main file.

    Nothing reaches `out` until the export has been checked against the model. It replaces only an
    earlier export of the same voice in the same format. The base's licence is written beside it.
    """
    loaded, source = load_voice(voice), Path(voice).absolute()
    folder = make_folder(Path(out))
    if (
        folder.resolve() == (source if source.is_dir() else source.parent).resolve()
        and source.exists()
    ):
        raise InputError(f"{out}: the voice itself lies here. Export to another folder.")
    origin = (run_of(source) or source).resolve() if source.exists() else voice
    licence = licence_of(str(voice))
    with explaining_file_errors(folder), doing("Exporting"), drafting(folder) as scratch:
        main = loaded.write(format, scratch, name or _name_of(source))
        write_text(scratch / (main.stem + NOTICE_SUFFIX), licence.notice())
        _deliver(scratch, main, folder, f"{format} export of {origin}")
    announce(licence)
    if place := place_of(loaded):
        repeat_a_bad_verdict(*place)
    return folder / main.name


def _deliver(scratch: Path, main: Path, folder: Path, purpose: str) -> None:
    ledger, drafts, renamed = Ledger(folder), {}, {}
    is_piper = main.suffix == ".onnx"
    for draft in sorted(path for path in scratch.rglob("*") if path.is_file()):
        name = draft.relative_to(scratch).as_posix()
        if is_piper and name in _BESIDE_A_PIPER_VOICE:
            own = f"{main.stem}.{name}"
            if (folder / own).exists() or not ledger.may_write(name, purpose, draft):
                renamed[name] = name = own
        drafts[name] = draft, _OF_NO_VOICE if name.startswith(_OF_NO_VOICE) else purpose
    other_name = "Give another --name or --out" if is_piper else "Give another --out"
    why = "has files that are not from an export of this voice, or were edited since"
    ledger.place(drafts, why, f"{other_name}, or delete them.")
    for usual, own in renamed.items():
        logger.warning("%s is not this voice's. Use %s instead.", folder / usual, own)


def _name_of(source: Path) -> str:
    """A run's name, or the middle of a Piper name."""
    if piper_name := re.search(r"[a-z]{2,3}_[A-Z]{2}-(\w+)-\w+", source.name):
        return piper_name[1]
    run = run_of(source) or source
    return run.resolve().name if run.is_dir() else run.stem
