"""What StyleTTS 2 asks of a clip."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial

from tenuto.data.cache import cached_lines
from tenuto.data.manifest import Entry
from tenuto.data.rules import ClipRules, Tokens
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, SAMPLE_RATE
from tenuto.models.styletts2.networks.style_encoder import FEWEST_MEL_FRAMES
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.symbols import is_sound, transcribe
from tenuto.models.styletts2.training.batch import frames_of
from tenuto.text.front_end import describe_symbols

logger = logging.getLogger(__name__)


def transcribe_all(texts: Sequence[str], spec: VoiceSpec) -> list[str]:
    rules = spec.model_dump(include={"language", "lexicon", "spelling", "normalises"})
    return cached_lines(texts, partial(transcribe, **rules), "styletts2", rules)


class StyleTts2Rules(ClipRules):
    """`tokenise` extends `spec` by the `new_symbols` that the texts need."""

    # The style encoders hear a crop, which is at least one frame shorter than its clip.
    _fewest_frames = (FEWEST_MEL_FRAMES + 1) // 2 + 1

    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__(SAMPLE_RATE, FRAME_SAMPLES, spec.language)
        self.spec = spec
        self.new_symbols: list[str] = []

    def tokenise(self, entries: Sequence[Entry]) -> Iterator[Tokens | str]:
        made = iter(transcribe_all([e.text for e in entries if not e.phonemes], self.spec))
        written = [unicodedata.normalize("NFC", e.phonemes or next(made)) for e in entries]
        written = [self._as_known(symbols) for symbols in written]
        self._extend({symbol for symbols in written for symbol in symbols})
        for entry, symbols in zip(entries, written, strict=True):
            yield self._tokens_of(entry, symbols)

    def _tokens_of(self, entry: Entry, symbols: str) -> Tokens | str:
        if entry.token_ids:
            return "its token ids are another model's. Give text or phonemes."
        kept = [symbol for symbol in symbols if symbol in self.spec.symbols]
        if not any(map(is_sound, kept)):
            return "its text has nothing to speak. Write what is said."
        return Tokens(
            self.spec.encode(kept), kept, sorted(set(self.new_symbols).intersection(kept))
        )

    def _extend(self, used: set[str]) -> None:
        spec = self.spec
        unknown = sorted(used - spec.symbols.keys())
        if marks := [symbol for symbol in unknown if not is_sound(symbol)]:
            logger.warning("StyleTTS 2 has no %s; left out of the texts.", describe_symbols(marks))
        self.new_symbols = [symbol for symbol in unknown if is_sound(symbol)]
        first_free = max(spec.symbols.values()) + 1
        table = spec.symbols | {s: first_free + n for n, s in enumerate(self.new_symbols)}
        rows = max(spec.architecture.symbol_rows, max(table.values()) + 1)
        sizes = spec.architecture.model_copy(update={"symbol_rows": rows})
        self.spec = spec.model_copy(update={"symbols": table, "architecture": sizes})

    def objection(self, tokens: int, samples: int) -> str | None:
        frames, most = frames_of(samples), self.spec.architecture.bert_positions
        if tokens > most:
            return f"{tokens} tokens, over PL-BERT's limit of {most}. Split it."
        if frames < self._fewest_frames:
            seconds = samples / SAMPLE_RATE
            return f"{seconds:.2f} s is too short to have a style. Give at least half a second."
        if frames < tokens:
            return (
                f"{tokens} tokens cannot be aligned with {frames} frames. "
                "Check that the text belongs to this audio."
            )
        return None

    def spoken_form(self, text: str) -> str:
        return transcribe(text, self.language, self.spec.lexicon, self.spec.spelling)

    def _as_known(self, symbols: str) -> str:
        """A composed letter that the table lacks becomes its parts, as espeak-ng writes them."""
        table = self.spec.symbols
        if table.keys() >= set(symbols):
            return symbols
        return "".join(s if s in table else unicodedata.normalize("NFD", s) for s in symbols)
