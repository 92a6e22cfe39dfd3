"""A voice's way from text to token ids. It is stored with the voice."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP
from pydantic import Field, NonNegativeInt, model_validator

from tenuto.errors import InputError, listed
from tenuto.text.cleaners import CLEANERS
from tenuto.text.espeak import Clusters, phonemise
from tenuto.text.ipa import INLINE, sparing_phonemes
from tenuto.text.languages import without_region
from tenuto.text.legibility import refuse_unreadable
from tenuto.text.lexicon import Lexicon, apply_lexicon
from tenuto.text.normalising import normalise, with_plain_pauses
from tenuto.text.pronunciation import for_espeak, punctuated
from tenuto.validation import Frozen

logger = logging.getLogger(__name__)

Ids = tuple[NonNegativeInt, ...]

PIPER_BLANK, PIPER_START, PIPER_END = "_", "^", "$"

_SENTENCE_END = re.compile(r"(?:(?<=[.!?…])|(?<=[.!?…][\"”»]))\s+")
# Piper's first voices have 130 symbols. They lack these spellings of sounds that they know.
_OLDER_SPELLINGS = {"g": "ɡ", "ε": "ɛ", "X": "χ", "ʦ": "ts", "ɝ": "ɜ"}
_LATER_SYMBOLS = {symbol for symbol, ids in DEFAULT_PHONEME_ID_MAP.items() if ids[0] >= 130}


class FrontEnd(Frozen):
    """The sequence is `start`, `blank`, then each symbol's ids followed by `blank`, then `end`.

    In Piper's dialect symbols are decomposed code points and only clause-ending punctuation
    stays. In Coqui's they are composed, text passes a cleaner first, and quotes and dashes stay.

    A run that began before text was normalised resumes without it, to keep its clips' tokens.
    """

    dialect: Literal["piper", "coqui"] = "piper"
    units: Literal["phonemes", "characters"] = "phonemes"
    language: str
    cleaner: str | None = None
    vowel_clusters: Clusters = ()
    lexicon: dict[str, str] = Field(default_factory=dict)
    normalises: bool = True
    symbols: dict[str, Ids]
    blank: Ids
    start: Ids
    end: Ids

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, fields: Any) -> Any:
        """A stored front end names every field that there was."""
        if isinstance(fields, dict) and cls.model_fields.keys() - fields.keys() == {"normalises"}:
            return fields | {"normalises": False}
        return fields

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
        same = without_region(language) == without_region(self.language)
        if self.lexicon and not same:
            logger.info("The voice's lexicon is for %s, so it is not used.", self.language)
        phonetic = [word for word, spoken in lexicon.items() if INLINE.search(spoken)]
        if phonetic and self.units == "characters":
            raise InputError(
                f"lexicon: this voice reads letters, not phonemes. Respell {listed(phonetic)}."
            )
        merged = {**(self.lexicon if same else {}), **lexicon}
        return self.model_copy(update={"language": language, "lexicon": merged, "normalises": True})

    def sentences(self, text: str) -> list[list[str]]:
        """The symbols of each sentence of `text`, as the voice is to speak them."""
        sentences = self._read(text)
        if self.units != "phonemes" or self.dialect != "piper":
            return sentences
        lacking = self.unknown(symbol for sentence in sentences for symbol in sentence)
        nearest = {symbol: near for symbol in lacking if (near := _nearest(symbol)) is not None}
        if marks := [symbol for symbol, near in nearest.items() if not near]:
            logger.warning(
                "This voice lacks the marks %s; left out, as Piper does.", describe_symbols(marks)
            )
        return [
            [each for symbol in sentence for each in nearest.get(symbol, [symbol])]
            for sentence in sentences
        ]

    def _read(self, text: str) -> list[list[str]]:
        text = apply_lexicon(text, self.lexicon)
        if self.units == "characters":
            return self._letters(text)
        text = for_espeak(text, self.language, self.normalises, self._cleaned)
        if self.normalises:
            refuse_unreadable(text, self.language)
        if self.dialect == "piper":
            text = with_plain_pauses(text) if self.normalises else text
            return phonemise(text, self.language, self.vowel_clusters)
        phonemes = (punctuated(sentence, self.language) for sentence in _split(text))
        return [list(sentence) for sentence in phonemes if sentence]

    def _letters(self, text: str) -> list[list[str]]:
        if INLINE.search(text):
            raise InputError("This voice reads letters, not [[phonemes]]. Respell those words.")
        if self.normalises:
            text = normalise(text, self.language, in_phonemes=False)
        sentences = _split(self._cleaned(text))
        if self.dialect == "piper":
            sentences = [unicodedata.normalize("NFD", sentence) for sentence in sentences]
        return [list(sentence) for sentence in sentences if sentence]

    def _cleaned(self, text: str) -> str:
        if not (cleaner := self.cleaner):
            return text
        return sparing_phonemes(text, lambda rest: [CLEANERS[cleaner](rest, self.language)])[0]

    def utterance(self, text: str) -> list[str]:
        """The symbols of `text` as one sequence, as a clip is trained: none is left out."""
        return [symbol for sentence in self._read(text) for symbol in (" ", *sentence)][1:]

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


def _split(text: str) -> list[str]:
    return [" ".join(piece.split()) for piece in sparing_phonemes(text, _SENTENCE_END.split)]


def _nearest(symbol: str) -> list[str] | None:
    """What a voice without `symbol` says instead. None for a sound that it cannot do without.

    Such a voice learned its words without their marks: of tone, of a syllabic n, the tail of ç.
    """
    if symbol in _OLDER_SPELLINGS:
        return list(_OLDER_SPELLINGS[symbol])
    is_mark = unicodedata.category(symbol[0]) in ("Mn", "Lm", "Sk")
    return [] if is_mark or (symbol in _LATER_SYMBOLS and len(symbol) == 1) else None


def describe_symbols(symbols: Iterable[str]) -> str:
    """Symbols with their code points, since many look alike or are invisible."""
    return ", ".join(
        f"{symbol!r} ({' '.join(f'U+{ord(point):04X}' for point in symbol)})" for symbol in symbols
    )
