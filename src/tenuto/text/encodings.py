"""Reading a user's text file in whatever encoding it was saved."""

import codecs
import logging
import re
import unicodedata
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import read_bytes

logger = logging.getLogger(__name__)

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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
# Signs of the wrong Western code page: a rare symbol, a capital or a quotation mark inside a
# word, or a word of nothing but accents.
_IMPLAUSIBLE = re.compile(
    r"[^\0-\x7fÀ-ÖØ-öø-ÿŒœŠšŽž‘’“”„«»–—…€£°§¡¿ºª´·½¼¾²©®™•\xa0\xad]"
    r"|[a-z][À-ÞŒŠŽ]|[A-Za-z][‘“”„«»¡¿£§½¼¾][a-z]|[À-ÿ]{4}"
)


def read_any_text(path: Path, encoding: str | None = None, language: str = "en") -> str:
    """The text, with plain newlines. A code page is told from `language`, with a warning."""
    raw = read_bytes(path)
    if raw.startswith(_NOT_TEXT):
        raise InputError(f"{path}: not a plain text file. Save the list as CSV in UTF-8.")
    named = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), None)
    if raw.startswith(codecs.BOM_UTF8) and encoding:
        named = "utf-8"
    named = named or encoding or _unmarked_utf_16(raw)
    try:
        text = raw.decode(named or "utf-8")
    except UnicodeDecodeError as error:
        if named:
            line = raw[: error.start].decode(named, "replace").count("\n") + 1
            raise InputError(
                f"{path}:{line}: not {named} text. Save it as UTF-8, or correct data.encoding."
            ) from error
        text = _from_code_page(path, raw.removeprefix(codecs.BOM_UTF8), language)
    if "\0" in (text := text.rstrip("\0\x1a")):
        raise InputError(f"{path}: not text (it holds NUL bytes). Save the file as UTF-8.")
    if not re.search("[\r\n]", text.rstrip()):
        text = re.sub("[\v\x85\u2028\u2029]", "\n", text)
    # Files that were joined keep their byte-order marks.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def _unmarked_utf_16(raw: bytes) -> str | None:
    even, odd = raw[:4000:2].count(0), raw[1:4000:2].count(0)
    if max(even, odd) * 20 <= len(raw[:4000]) or min(even, odd) * 4 > max(even, odd):
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _from_code_page(path: Path, raw: bytes, language: str) -> str:
    family = re.split("[-_]", language.lower())[0]
    pages = next((p for names, p in _CODE_PAGES.items() if family in names.split()), _WESTERN)
    lines = raw.splitlines()
    strange = [index for index, line in enumerate(lines) if not _is_utf_8(line)]
    sample = b"\n".join(lines[index] for index in strange)
    faults = {page: _count_faults(sample, page) for page in pages}
    page = min(faults, key=faults.__getitem__)
    if faults[page] * 20 > len(re.findall(b"[\x80-\xff]", sample)):
        raise InputError(
            f"{path}:{strange[0] + 1}: not UTF-8, nor the usual code page for {language!r}. Save "
            "the file as UTF-8, give --language, or name it, as in --set data.encoding=cp1251."
        )
    # In Western text, a line that is valid UTF-8 was pasted in as such. Elsewhere it is chance.
    legacy = set(strange) if pages == _WESTERN else range(len(lines))
    texts = [
        line.decode(page if n in legacy else "utf-8", "replace") for n, line in enumerate(lines)
    ]
    first = texts[strange[0]]
    logger.warning(
        "%s:%d: not UTF-8, so read as %s, which gives %r. If that is wrong, set data.encoding.",
        path,
        strange[0] + 1,
        page,
        next((word for word in first.split() if not word.isascii()), first)[-40:],
    )
    return "\n".join(texts)


def _is_utf_8(line: bytes) -> bool:
    return line.decode("utf-8", "replace").encode() == line


def _count_faults(sample: bytes, page: str) -> int:
    text = sample.decode(page, "replace")
    if page in _WESTERN:
        return len(_IMPLAUSIBLE.findall(text))
    return sum(unicodedata.category(letter) in ("So", "Co", "Cn") for letter in text)
