"""Exporting a voice for another program."""

import logging
import re
from pathlib import Path

from pathvalidate import sanitize_filename

from tenuto.errors import InputError
from tenuto.files import as_stem, explaining_file_errors, make_folder, write_text
from tenuto.models.interface import Voice
from tenuto.ownership import Ledger, drafting
from tenuto.quality.verdict import repeat_a_bad_verdict
from tenuto.terminal import doing
from tenuto.text.lexicon import Lexicon, read_lexicon
from tenuto.workflows.licensing import NOTICE_SUFFIX, announce, licence_of
from tenuto.workflows.voices import load_voice, place_of, run_of

logger = logging.getLogger(__name__)

# These formats' voices can share a folder. The files are one voice's, though no name says so.
_LEXICON = "pronunciations.txt"
_NAMELESS = {
    "piper": ("tokens.txt", _LEXICON),
    "kokoro": ("config.json", _LEXICON),
    "kokoro-onnx": ("voices.npz", _LEXICON),
    "sherpa-onnx": ("voices.bin", "tokens.txt", _LEXICON),
}
_KOKOROS = _NAMELESS.keys() - {"piper"}
_OF_NO_VOICE = "espeak-ng-data"


@explaining_file_errors()
def export(
    voice: str | Path,
    format: str,
    out: str | Path,
    *,
    name: str | None = None,
    lexicon: str | Path | None = None,
) -> Path:
    """Write the voice into the folder `out`, and return the main file.

    Nothing reaches `out` until the export has been checked against the model. It replaces only an
    earlier export of the same voice in the same format. The base's licence is written beside it.
    The entries of the file `lexicon` come on top of the voice's own.
    """
    loaded, source = load_voice(voice), Path(voice).absolute()
    if lexicon is not None:
        _add_words(loaded, read_lexicon(lexicon, loaded.language))
    folder = make_folder(Path(out))
    if (
        folder.resolve() == (source if source.is_dir() else source.parent).resolve()
        and source.exists()
    ):
        raise InputError(f"{out}: the voice itself lies here. Export to another folder.")
    origin = (run_of(source) or source).resolve() if source.exists() else voice
    licence = licence_of(str(voice))
    with explaining_file_errors(folder), doing("Exporting"), drafting(folder) as scratch:
        # By Windows's rules on any system, since a voice is passed on.
        name = sanitize_filename(name or _name_of(source), "_")
        main = loaded.write(format, scratch, name).relative_to(scratch)
        is_named = main.parent == Path() and main.name not in _NAMELESS.get(format, ())
        stem = main.stem if is_named else as_stem(name)
        write_text(scratch / (stem + NOTICE_SUFFIX), licence.notice())
        # A Kokoro model is no use with the voice files of another checkpoint of its run.
        purpose = f"{format} export of {origin}" + f" as {name}" * (format in _KOKOROS)
        renamed = _deliver(scratch, folder, format, stem, purpose)
    announce(licence)
    if place := place_of(loaded):
        repeat_a_bad_verdict(*place)
    return folder / renamed.get(main.as_posix(), main)


def _add_words(voice: Voice, words: Lexicon) -> None:
    """Each model's spec holds its lexicon, or a front end that does."""
    if not (spec := getattr(model := getattr(voice, "model", None), "spec", None)) or not model:
        raise InputError("lexicon: this model's exports take none. Leave it out.")
    if front_end := getattr(spec, "front_end", None):
        change = {"front_end": front_end.speaking(voice.language, words)}
    else:
        change = {"lexicon": {**spec.lexicon, **words}}
    model.spec = spec.model_copy(update=change)


def _deliver(scratch: Path, folder: Path, format: str, stem: str, purpose: str) -> dict[str, str]:
    """Returns the names that were taken, each with the one that its file got instead."""
    ledger, drafts, renamed = Ledger(folder), {}, {}
    for draft in sorted(path for path in scratch.rglob("*") if path.is_file()):
        name = draft.relative_to(scratch).as_posix()
        if name in _NAMELESS.get(format, ()):
            own = f"{stem}.{name}"
            if (folder / own).exists() or not ledger.may_write(name, purpose, draft):
                renamed[name] = name = own
        drafts[name] = draft, _OF_NO_VOICE if name.startswith(_OF_NO_VOICE) else purpose
    other_name = "Give another --name or --out" if format == "piper" else "Give another --out"
    why = "has files that are not from an export of this voice, or were edited since"
    ledger.place(drafts, why, f"{other_name}, or delete them.")
    for usual, own in renamed.items():
        logger.warning("%s is not this voice's. Use %s instead.", folder / usual, own)
    return renamed


def _name_of(source: Path) -> str:
    """A run's name, or the middle of a Piper name."""
    if piper_name := re.search(r"[a-z]{2,3}_[A-Z]{2}-(\w+)-\w+", source.name):
        return piper_name[1]
    run = run_of(source) or source
    return run.resolve().name if run.is_dir() else run.stem
