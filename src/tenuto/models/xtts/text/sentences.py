"""Cutting a text into pieces of a length that the model speaks well."""

import re
from collections.abc import Iterator

from tenuto.models.xtts.text.languages import rules_of
from tenuto.models.xtts.text.normalising import abbreviation_pattern, as_read_aloud, written_out
from tenuto.text.splitting import sentences_of, split_long

# The model tends to babble after a shorter piece, so it is spoken with a neighbour.
_FEWEST_CHARACTERS = 30


def _sentences(text: str, language: str) -> Iterator[str]:
    dotted_ordinals = "." in rules_of(language).ordinal_endings.split(",") or language == "cs"

    def is_short_form(word: str) -> object:
        is_ordinal = dotted_ordinals and re.fullmatch(r"\d{1,3}\.", word)
        return is_ordinal or abbreviation_pattern(language).fullmatch(word.lower())

    return sentences_of(text, is_short_form)


def spoken_pieces(text: str, language: str, most_characters: int) -> list[str]:
    """Normalised pieces: sentences, with short ones joined and long ones cut after a clause."""
    most = min(most_characters, rules_of(language).longest)
    gap = "" if language == "zh-cn" else " "
    pieces: list[str] = []
    for sentence in _sentences(as_read_aloud(text, language), language):
        spoken = written_out(sentence, language)
        # Pinyin has no spaces to cut at, so some are lent to it.
        cuttable = spoken if gap else re.sub(r"(,|\d(?!,))", r"\1 ", spoken.replace(" ", "\0"))
        for part in split_long(cuttable, most):
            piece = "".join(part).replace(" ", gap).replace("\0", " ").strip()
            either_short = pieces and min(len(pieces[-1]), len(piece)) < _FEWEST_CHARACTERS
            if piece and either_short and len(pieces[-1] + gap + piece) <= most:
                pieces[-1] += gap + piece
            elif piece:
                pieces.append(piece)
    return pieces
