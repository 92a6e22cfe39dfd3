"""A lexicon beside an export. The model's file only notes that there was one."""

import logging
from pathlib import Path

from tenuto.errors import listed
from tenuto.files import write_text
from tenuto.text.lexicon import Lexicon, read_lexicon

logger = logging.getLogger(__name__)

HAS_LEXICON = "tenuto_has_lexicon"

_FILE = "pronunciations.txt"


def export_lexicon(lexicon: Lexicon, folder: Path, runtime: str) -> None:
    """For a runtime without a lexicon: say so, and leave the entries beside the export."""
    if lexicon:
        lines = "".join(f"{word}|{spoken}\n" for word, spoken in lexicon.items())
        write_text(folder / _FILE, lines)
        logger.warning(
            "%s cannot carry the voice's lexicon, so these are spoken by the usual rules: %s. "
            "Replace them in the text that you send, as pronunciations.txt has them.",
            runtime,
            listed(list(lexicon)),
        )


def lexicon_beside(model: Path, language: str) -> dict[str, str]:
    """In a folder of several voices, the plain name may be another voice's."""
    for path in (model.with_name(f"{model.stem}.{_FILE}"), model.with_name(_FILE)):
        if path.is_file():
            return read_lexicon(path, language)
    logger.warning(
        "%s: its lexicon is missing, so the usual rules hold. Put its %s beside it.", model, _FILE
    )
    return {}
