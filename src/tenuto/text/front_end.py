"""A voice's way from text to token ids. It is stored with the voice."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP
from pydantic import BaseModel, ConfigDict, NonNegativeInt

from tenuto.text.cleaners import CLEANERS
from tenuto.text.espeak import Clusters, phonemise

Ids = tuple[NonNegativeInt, ...]

PIPER_BLANK, PIPER_START, PIPER_END = "_", "^", "$"

_SENTENCE_END = re.compile(r"(?:(?<=[.!?…])|(?<=[.!?…][\"”»]))\s+")
_COQUI_PUNCTUATION = re.compile(r"((?:\s*[!\"¡«»¿—“”…;?]\s*|\s*(?:(?<!\d)[,.:]|[,.:](?!\d))\s*)+)")


class FrontEnd(BaseModel):
    """The sequence is `start`, `blank`, then each symbol's ids followed by `blank`, then `end`.

    In Piper's dialect symbols are decomposed code points and only clause-ending punctuation
    stays. In Coqui's they are composed, text passes a cleaner first, and quotes and dashes stay.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    dialect: Literal["piper", "coqui"] = "piper"
    units: Literal["phonemes", "characters"] = "phonemes"
    language: str
    cleaner: str | None = None
    vowel_clusters: Clusters = ()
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

    def sentences(self, text: str) -> list[list[str]]:
        """The symbols of each sentence of `text`."""
        if self.cleaner:
            text = CLEANERS[self.cleaner](text, self.language)
        if self.units == "phonemes" and self.dialect == "piper":
            return phonemise(text, self.language, self.vowel_clusters)
        pieces = [" ".join(piece.split()) for piece in _SENTENCE_END.split(text)]
        if self.units == "phonemes":
            pieces = [self._phonemise_between_punctuation(piece) for piece in pieces]
        elif self.dialect == "piper":
            pieces = [unicodedata.normalize("NFD", piece) for piece in pieces]
        return [list(piece) for piece in pieces if piece]

    def utterance(self, text: str) -> list[str]:
        """The symbols of `text` as one sequence, as a clip is trained."""
        return [symbol for sentence in self.sentences(text) for symbol in (" ", *sentence)][1:]

    def _phonemise_between_punctuation(self, sentence: str) -> str:
        pieces = _COQUI_PUNCTUATION.split(sentence)
        for index in range(0, len(pieces), 2):
            spoken = " ".join(map("".join, phonemise(pieces[index], self.language)))
            # The one precomposed letter in espeak-ng's IPA.
            pieces[index] = spoken.strip().replace("c\u0327", "ç")
        return "".join(pieces)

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
