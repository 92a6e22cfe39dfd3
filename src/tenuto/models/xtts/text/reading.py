"""From a user's text to tokens."""

import logging
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from tenuto.errors import InputError, NothingToSpeakError, listed
from tenuto.models.xtts.text.normalising import normalise
from tenuto.models.xtts.text.sentences import spoken_pieces
from tenuto.models.xtts.text.vocabulary import Vocabulary, describe_characters
from tenuto.text.ipa import INLINE
from tenuto.text.lexicon import apply_lexicon, read_lexicon

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    text: str
    tokens: list[int]


def read_respellings(path: object, language: str) -> dict[str, str]:
    lexicon = read_lexicon(None if path is None else str(path), language)
    if phonetic := [word for word, spoken in lexicon.items() if INLINE.search(spoken)]:
        raise InputError(f"{path}: XTTS reads letters, not phonemes. Respell {listed(phonetic)}.")
    return lexicon


def respelled(text: str, lexicon: Mapping[str, str]) -> str:
    if INLINE.search(text):
        raise InputError("XTTS reads letters, not phonemes. Write the words out.")
    return apply_lexicon(text, lexicon)


def has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)


def pieces_to_speak(
    text: str, language: str, vocabulary: Vocabulary, most_tokens: int, split: bool
) -> list[Piece]:
    vocabulary.tag(language)
    normalised = (
        spoken_pieces(text, language, most_tokens - 1) if split else [normalise(text, language)]
    )
    texts = [vocabulary.fitted(each) for each in normalised]
    unknown = vocabulary.unknown("".join(texts))
    if sounds := [each for each in unknown if unicodedata.category(each)[0] not in "PZ"]:
        raise InputError(
            f"This voice has no token for {describe_characters(sounds)}. "
            "Check --language, or write those words another way."
        )
    if unknown:
        logger.warning("This voice lacks the marks %s; left out.", describe_characters(unknown))
        spaces = dict.fromkeys(map(ord, unknown), " ")
        texts = [" ".join(each.translate(spaces).split()) for each in texts]
    pieces = [Piece(each, vocabulary.encode(each, language)) for each in texts if has_words(each)]
    if not pieces:
        raise NothingToSpeakError
    if (longest := max(len(piece.tokens) for piece in pieces)) > most_tokens:
        raise InputError(
            f"The text has {longest} tokens in one piece, over the limit of {most_tokens}. "
            "Shorten it, or leave split_sentences on."
        )
    return pieces
