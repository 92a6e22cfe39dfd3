"""Reading a user's text file in whatever encoding it was saved."""

import codecs
import logging
import re
from pathlib import Path

import chardet

from tenuto.errors import InputError
from tenuto.files import MAX_TEXT_BYTES, read_bytes
from tenuto.text.languages import without_region

logger = logging.getLogger(__name__)

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32")
_NOT_ASCII = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f]\S{0,20}")
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF", b"RIFF", b"fLaC", b"OggS")
_WESTERN = ("cp1252", "mac_roman")
# What Windows and old Macs save in, where these languages are spoken.
_CODE_PAGES = {
    "bs cs hr hu pl ro sk sl sq": ("cp1250",),
    "be bg kk mk ru sr uk": ("cp1251",),
    "el": ("cp1253",),
    "az tr": ("cp1254",),
    "he": ("cp1255",),
    "ar fa ur": ("cp1256",),
    "et lt lv": ("cp1257",),
    "vi": ("cp1258",),
    "th": ("cp874",),
    "ja": ("cp932",),
    "cmn zh": ("gb18030",),
    "yue": ("cp950",),
    "ko": ("cp949",),
}
# Other scripts, read as Western text, score under 0.003. A manifest of three rows scores 0.3.
_LEAST_CONFIDENCE = 0.005


def read_any_text(path: Path, encoding: str | None = None, language: str = "en") -> str:
    """The text, with plain newlines. A code page that is not named is told, with a warning."""
    raw = read_bytes(path)
    if raw.startswith(_NOT_TEXT):
        raise InputError(f"{path}: not a plain text file. Save the list as CSV in UTF-8.")
    return _decoded(raw, path, encoding, language)


def prose_in(raw: bytes, source: object, language: str) -> str:
    """As `read_any_text`, for a text to speak that may come through a pipe."""
    if raw.startswith(_NOT_TEXT):
        raise InputError(f"{source}: not a plain text file. Save it as text in UTF-8.")
    return _decoded(raw, source, None, language) if raw else ""


def _decoded(raw: bytes, path: object, encoding: str | None, language: str) -> str:
    # The setting is for all of a dataset's files, and one that is marked as Unicode needs none.
    is_marked = raw.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    used = encoding if encoding and not is_marked else encoding_of(raw, language)
    try:
        text = raw.decode(used)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(used, "replace").count("\n") + 1
        raise InputError(
            f"{path}:{line}: not {used.removesuffix('-sig')} text. Save it as UTF-8, or give "
            "--language. A dataset's encoding can also be named, as in --set data.encoding=cp1251."
        ) from error
    if "\0" in (text := text.rstrip("\0\x1a")):
        raise InputError(f"{path}: not text (it holds NUL bytes). Save the file as UTF-8.")
    if not re.search("[\r\n]", text.rstrip()):
        text = re.sub("[\v\x85\u2028\u2029]", "\n", text)
    # Files that were joined keep their byte-order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    if not encoding and used not in _UNICODE and (word := _NOT_ASCII.search(text)):
        logger.warning(
            "%s:%d: not UTF-8, so read as %s, which gives %r. If that is wrong, save it as UTF-8.",
            *(path, text.count("\n", 0, word.start()) + 1, used.replace("-", "_"), word[0]),
        )
    return text


def encoding_of(raw: bytes, language: str) -> str:
    family = without_region(language)
    pages = (pages for names, pages in _CODE_PAGES.items() if family in names.split())
    found = chardet.detect(
        raw,
        include_encodings=_UNICODE + next(pages, _WESTERN),
        max_bytes=MAX_TEXT_BYTES,
        compat_names=False,
        no_match_encoding=None,
    )
    # Where nothing fits, decoding as UTF-8 finds the line to name.
    return (found["confidence"] >= _LEAST_CONFIDENCE and found["encoding"]) or "utf-8"
