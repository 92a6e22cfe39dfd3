"""Finding a lexicon again beside an export. The model's file only notes that there was one."""

import logging
from pathlib import Path

from tenuto.text.lexicon import read_lexicon

logger = logging.getLogger(__name__)

HAS_LEXICON = "tenuto_has_lexicon"

_FILE = "pronunciations.txt"


def lexicon_beside(model: Path, language: str) -> dict[str, str]:
    """In a folder of several voices, the plain name may be another voice's."""
    for path in (model.with_name(f"{model.stem}.{_FILE}"), model.with_name(_FILE)):
        if path.is_file():
            return read_lexicon(path, language)
    logger.warning(
        "%s: its lexicon is missing, so the usual rules hold. Put its %s beside it.", model, _FILE
    )
    return {}
