"""A voice's way from text to token ids. It is stored with the voice."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP
from pydantic import Field, NonNegativeInt

from tenuto.errors import InputError, listed
from tenuto.text.cleaners import CLEANERS
from tenuto.text.espeak import Clusters, phonemise
from tenuto.text.ipa import INLINE, sparing_phonemes
from tenuto.text.lexicon import Lexicon, apply_lexicon
from tenuto.text.pronunciation import to_ipa
from tenuto.validation import Frozen

logger = logging.getLogger(__name__)

Ids = tuple[NonNegativeInt, ...]

PIPER_BLANK, PIPER_START, PIPER_END = "_", "^", "$"

_SENTENCE_END = re.compile(r"(?:(?<=[.!?…])|(?<=[.!?…][\"”»]))\s+")


class FrontEnd(Frozen):
    """The sequence is `start`, `blank`, then each symbol's ids followed by `blank`, then `end`.

    In Piper's dialect symbols are decomposed code points and only clause-ending punctuation
    stays. In Coqui's they are composed, text passes a cleaner first, and quotes and dashes stay.
    """

    dialect: Literal["piper", "coqui"] = "piper"
    units: Literal["phonemes", "characters"] = "phonemes"
    language: str
    cleaner: str | None = None
    vowel_clusters: Clusters = ()
    lexicon: dict[str, str] = Field(default_factory=dict)
    symbols: dict[str, Ids]
    blank: Ids
    start: Ids
    end: Ids

    @classmethod
    def from_piper_map(cls, id_map: dict[str, list[int]], **fields: object) -> Self:
        marks = {"blank": PIPER_BLANK, "start": PIPER_START, "end": PIPER_END}
        symbols = {symbol: ids for symbol, ids in id_map.items() if symbol not in marks.values()}
        special = {field: id_map[mark] for field, mark in marks.items()}
        return cls.model_validate({"symbols": symbols, **special, **fields})

    @classmethod
    def default(cls, language: str) -> Self:
        """Piper's own table, without its optional diphthongs."""
        single = {symbol: ids for symbol, ids in DEFAULT_PHONEME_ID_MAP.items() if len(symbol) == 1}
        return cls.from_piper_map(single, language=language)

    def piper_map(self) -> dict[str, list[int]]:
        marks = {PIPER_BLANK: self.blank, PIPER_START: self.start, PIPER_END: self.end}
        return {symbol: list(ids) for symbol, ids in (marks | self.symbols | marks).items()}

    def used_ids(self) -> set[int]:
        return {*self.blank, *self.start, *self.end}.union(*self.symbols.values())

    def speaking(self, language: str, lexicon: Lexicon) -> Self:
        """With `lexicon` over its own, which holds only as long as the language does."""
        same = language.lower().partition("-")[0] == self.language.lower().partition("-")[0]
        if self.lexicon and not same:
            logger.info("The voice's lexicon is for %s, so it is not used.", self.language)
        phonetic = [word for word, spoken in lexicon.items() if INLINE.search(spoken)]
        if phonetic and self.units == "characters":
            raise InputError(
                f"lexicon: this voice reads letters, not phonemes. Respell {listed(phonetic)}."
            )
        merged = {**(self.lexicon if same else {}), **lexicon}
        return self.model_copy(update={"language": language, "lexicon": merged})

    def sentences(self, text: str) -> list[list[str]]:
        """The symbols of each sentence of `text`."""
        text = apply_lexicon(text, self.lexicon)
        if self.units == "characters" and INLINE.search(text):
            raise InputError("This voice reads letters, not [[phonemes]]. Respell those words.")
        if cleaner := self.cleaner:
            (text,) = sparing_phonemes(text, lambda rest: [CLEANERS[cleaner](rest, self.language)])
        if self.units == "phonemes" and self.dialect == "piper":
            return phonemise(text, self.language, self.vowel_clusters)
        pieces = [" ".join(piece.split()) for piece in sparing_phonemes(text, _SENTENCE_END.split)]
        if self.units == "phonemes":
            pieces = [to_ipa(piece, self.language) for piece in pieces]
        elif self.dialect == "piper":
            pieces = [unicodedata.normalize("NFD", piece) for piece in pieces]
        return [list(piece) for piece in pieces if piece]

    def utterance(self, text: str) -> list[str]:
        """The symbols of `text` as one sequence, as a clip is trained."""
        return [symbol for sentence in self.sentences(text) for symbol in (" ", *sentence)][1:]

    def encode(self, symbols: Sequence[str]) -> list[int]:
        """Token ids for known symbols; see `unknown`."""
        body = [token for symbol in symbols for token in (*self.symbols[symbol], *self.blank)]
        return [*self.start, *self.blank, *body, *self.end]

    def unknown(self, symbols: Iterable[str]) -> list[str]:
        return sorted(set(symbols) - self.symbols.keys())

    def extended(self, new_symbols: Sequence[str]) -> Self:
        """Give each new symbol a free id: its id in Piper's own table, where that is free."""
        symbols, taken = dict(self.symbols), self.used_ids()
        standard = DEFAULT_PHONEME_ID_MAP if self.dialect == "piper" else {}
        reserved = {ids[0] for ids in standard.values()}
        for symbol in new_symbols:
            token = standard[symbol][0] if symbol in standard else None
            if token is None or token in taken:
                token = max(taken | reserved) + 1
            symbols[symbol] = (token,)
            taken.add(token)
        return self.model_copy(update={"symbols": symbols})


def describe_symbols(symbols: Iterable[str]) -> str:
    """Symbols with their code points, since many look alike or are invisible."""
    return ", ".join(
        f"{symbol!r} ({' '.join(f'U+{ord(point):04X}' for point in symbol)})" for symbol in symbols
    )
