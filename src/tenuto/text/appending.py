"""Adding lines to a user's text file, as that file is saved."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tenuto.text.saved_text import SavedText, turn_to_change

logger = logging.getLogger(__name__)


def append_lines(path: Path, lines: Sequence[str], language: str) -> None:
    """A file whose encoding lacks one of the letters becomes UTF-8."""
    with turn_to_change(path.parent):
        file = SavedText(path, language)
        for line in lines:
            file.append(line)
        text, encoding = file.text, file.encoding
        try:
            content = text.encode(encoding)
        except UnicodeEncodeError as error:
            lacking = text[error.start]
            logger.warning("%s is now UTF-8, since %s has no %r.", path, encoding, lacking)
            content = text.encode("utf-8-sig")
        file.save(content)
