"""Finding sentences that are good to read aloud in a text of the user's."""

import logging
import re
import unicodedata
from collections import Counter
from importlib.resources import files
from pathlib import Path

from tenuto.data.preparing.script.reading import Break, plain_lines
from tenuto.errors import InputError
from tenuto.text.encodings import read_any_text
from tenuto.text.legibility import UnreadableTextError, refuse_unreadable
from tenuto.text.sentences import stock_sentences
from tenuto.text.splitting import sentences_of

logger = logging.getLogger(__name__)

MOST_CHARACTERS, _MOST_SENTENCES = 20_000_000, 10_000
# About 12 seconds, which every model takes as one clip.
_LONGEST = 170
_SIGNS = re.compile(r"[\d\0-\x1f_@#%&*/\\\[\]{}§]")
_QUOTES = re.compile('["“”„«»「」『』]')


def english_prompts() -> list[str]:
    own = (files("tenuto.data.prompting") / "english.txt").read_text(encoding="utf-8")
    return own.splitlines() + stock_sentences()


def sentences_in(path: Path, language: str) -> list[str]:
    """From prose, however it is wrapped, or from a list with one a line."""
    text = unicodedata.normalize("NFC", read_any_text(path, None, language))
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path}: has over {MOST_CHARACTERS:,} characters. Give a part of it.")
    found = list(dict.fromkeys(_split(text)))
    if len(found) > _MOST_SENTENCES:
        logger.info("%s: choosing among %d of its %d sentences", path, _MOST_SENTENCES, len(found))
        found = [found[at * len(found) // _MOST_SENTENCES] for at in range(_MOST_SENTENCES)]
    flaws = {sentence: _flaw_of(sentence, language) for sentence in found}
    counts = Counter(filter(None, flaws.values()))
    passed_over = ", ".join(f"{count} {flaw}" for flaw, count in counts.most_common())
    if not (usable := [sentence for sentence, flaw in flaws.items() if not flaw]):
        reason = f" ({passed_over})" if counts else ""
        raise InputError(
            f"{path}: has no sentence to read{reason}. Give ordinary text, and check --language."
        )
    if counts:
        logger.info("%s: %d sentences suit. Passed over: %s", path, len(usable), passed_over)
    return usable


def _split(text: str) -> list[str]:
    lines = plain_lines(text.split("\n"))
    passages = "".join(line.written + "\n" * (line.then == Break.LINE) for line in lines).split(
        "\n"
    )
    sentences = (each for passage in passages for each in sentences_of(passage))
    return [tidy for sentence in sentences if (tidy := _tidy(sentence))]


def _tidy(sentence: str) -> str:
    """A quotation mark whose partner is in another sentence goes."""
    if len(_QUOTES.findall(sentence)) % 2:
        sentence = _QUOTES.sub("", sentence)
    return " ".join(sentence.replace("\xad", "").replace("\u200b", "").split())


def _flaw_of(sentence: str, language: str) -> str | None:
    if len(sentence) > _LONGEST:
        return "too long"
    if _SIGNS.search(sentence) or any(unicodedata.category(c)[0] == "S" for c in sentence):
        return "with digits or signs, which can be read in several ways"
    letters = "".join(filter(str.isalpha, sentence))
    if not letters or letters[0].islower() or (letters.isupper() and len(letters) > 2):
        return "that are headings or parts of a sentence"
    try:
        refuse_unreadable(sentence, language)
    except UnreadableTextError:
        return "in a script that espeak-ng cannot read for this language"
    return None
