"""Adding lines to a user's text file, as that file is saved."""

import codecs
import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tenuto.files import read_bytes, replacing
from tenuto.text.encodings import encoding_of

logger = logging.getLogger(__name__)


def append_lines(path: Path, lines: Sequence[str], language: str) -> None:
    """Its encoding, byte-order mark, line ends and permissions stay, and so does a link to it."""
    raw = read_bytes(path) if path.exists() else b""
    # Codecs that take the mark for a character give it back as it was.
    order = "le" if raw.startswith(codecs.BOM_UTF16_LE) else "be"
    exact = {"ascii": "utf-8", "utf-8-sig": "utf-8"} | {
        wide: f"{wide}-{order}" for wide in ("utf-16", "utf-32")
    }
    found = encoding_of(raw, language)
    encoding = exact.get(found, found)
    text = raw.decode(encoding).rstrip("\0\x1a")
    end = first[0] if (first := re.search("\r\n?|\n", text)) else "\n"
    is_open = bool(text.lstrip("\ufeff")) and not text.endswith(("\r", "\n"))
    text += end * is_open + "".join(line + end for line in lines)
    try:
        content = text.encode(encoding)
    except UnicodeEncodeError as error:
        logger.warning("%s is now UTF-8, since %s has no %r.", path, encoding, text[error.start])
        content = text.encode("utf-8-sig")
    with replacing(path.resolve()) as scratch:
        scratch.write_bytes(content)
        if path.exists():
            shutil.copymode(path, scratch)
