"""A user's own pronunciations."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tenuto.errors import InputError, listed
from tenuto.text.composition import composed
from tenuto.text.encodings import read_any_text
from tenuto.text.ipa import INLINE, is_transcription, looks_like_ipa
from tenuto.text.lexicon_table import Cells, read_cells

logger = logging.getLogger(__name__)

# From a word or phrase to what stands in its place: a respelling, or phonemes inside [[ ]].
Lexicon = Mapping[str, str]

MAX_ENTRIES = 200_000
_MOST_WORDS = 6
_MOST_CHARACTERS = 200
# Marks belong to their word: the vowel signs of Indic scripts are not \w.
_LETTER = r"[\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff]"
_UNSPACED = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
_PIECE = re.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED}){_LETTER})+|\S")


def read_lexicon(path: str | Path | None, language: str = "en") -> dict[str, str]:
    """The entries of a table of words and their pronunciations. None gives no entries."""
    if path is None:
        return {}
    lexicon: dict[str, str] = {}
    problems = []
    file = Path(path).expanduser()
    for cells in read_cells(file, read_any_text(file, None, language)):
        number = cells.line
        try:
            word, spoken = _entry(cells, language)
        except InputError as error:
            problems.append(f"{path}:{number}: {error}")
            continue
        if lexicon.setdefault(word, spoken) != spoken:
            problems.append(f"{path}:{number}: {word!r} has two pronunciations. Keep one.")
        if len(lexicon) > MAX_ENTRIES:
            raise InputError(f"{path}: over {MAX_ENTRIES:,} entries. Keep the words you need.")
    if problems or not lexicon:
        raise InputError(listed(problems, 20, "\n") or f"{path}: is empty. Write word|phonemes.")
    phonetic = sum(spoken.startswith("[[") for spoken in lexicon.values())
    logger.info("%s: %d in phonemes, %d respelled", path, phonetic, len(lexicon) - phonetic)
    return lexicon


def warn_if_edited(path: str | None, stored: Lexicon, language: str = "en") -> None:
    """A resumed run keeps the lexicon that it began with, whatever has become of the file."""
    if path is None or not Path(path).expanduser().is_file():
        return
    try:
        is_same = read_lexicon(path, language).items() <= stored.items()
    except InputError as error:
        logger.warning("The run keeps the lexicon that it began with. %s", error)
        return
    if not is_same:
        logger.warning(
            "%s has changed, but a run keeps the lexicon that it began with. To use the new one, "
            "start a new run from this one: --from RUN --out NEW.",
            path,
        )


def _entry(cells: Cells, language: str) -> tuple[str, str]:
    if cells.fault:
        raise InputError(cells.fault)
    word, spoken = (" ".join(cell.split()).strip('"“” ') for cell in (cells.word, cells.spoken))
    if not word:
        raise InputError("no word before the pronunciation. Write word|phonemes.")
    if "[[" in word or re.search("[ˈˌː]", word):
        raise InputError("the phonemes stand before their word. Write word|phonemes.")
    if len(word + spoken) > _MOST_CHARACTERS or len(_PIECE.findall(word)) > 2 * _MOST_WORDS:
        raise InputError(f"too long for an entry. Give up to {_MOST_WORDS} words.")
    bare = spoken.strip("[]/ ")
    if not bare or "[" in bare or "]" in bare:
        raise InputError("the brackets do not enclose one pronunciation. Write word|[[phonemes]].")
    if re.fullmatch(r"(?=.*[A-Z][012])([A-Z]{1,2}[012]? )+[A-Z]{1,2}[012]?", bare.strip("{} ")):
        raise InputError(f"{bare!r} is ARPAbet, which would be spelled out. Write it in IPA.")
    if bare == spoken and cells.notation == "phonemes" and bare != bare.lower():
        raise InputError(f"{bare!r} is no IPA, as the header says. Call the column pronunciation.")
    is_phonemes = (
        bare != spoken
        or cells.notation == "phonemes"
        or (
            looks_like_ipa(bare)
            if cells.notation == "respelling"
            else is_transcription(bare, word, language)
        )
    )
    # A keyboard's g and apostrophe stand for IPA's own, and a word processor curls the latter.
    typed = bare.translate(str.maketrans("g'’‘:", "ɡˈˈˈː"))
    return word.replace("’", "'"), f"[[{typed}]]" if is_phonemes else spoken


def find_entries(text: str, lexicon: Lexicon) -> Iterator[tuple[int, int, str]]:
    """The start, end and pronunciation of each entry in `text`, the longest where several fit.

    An entry in lower case fits any case, and one with a capital only itself.
    """
    masked = INLINE.sub(lambda block: "\0" * len(block[0]), text).replace("’", "'")
    pieces = [found.span() for found in _PIECE.finditer(masked)]
    done = 0
    for index, (start, _) in enumerate(pieces):
        if start < done or _joined(masked, start - 1):
            continue
        for _, end in reversed(pieces[index : index + 2 * _MOST_WORDS]):
            phrase = " ".join(masked[start:end].split())
            spoken = lexicon.get(phrase) or lexicon.get(phrase.lower())
            if spoken and not _joined(masked, end):
                yield start, end, spoken
                done = end
                break


def _joined(text: str, at: int) -> bool:
    """Whether an apostrophe at `at` ties two parts of a word: "don" is not in "don't"."""
    return at > 0 and bool(re.fullmatch(r"\w'\w", text[at - 1 : at + 2]))


def apply_lexicon(text: str, lexicon: Lexicon) -> str:
    """`text` with each entry replaced by its respelling or its [[phonemes]]."""
    if not lexicon:
        return text
    text = composed(text)
    for start, end, spoken in reversed(list(find_entries(text, lexicon))):
        text = text[:start] + spoken + text[end:]
    return text
