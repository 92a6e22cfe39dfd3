"""What Kokoro asks of a clip, and the phonemes that it learns from."""

import logging
import unicodedata
import zlib
from collections.abc import Iterator, Sequence

from tenuto.data.manifest import Entry
from tenuto.data.rules import Tokens
from tenuto.models.styletts2.symbols import Spelling
from tenuto.models.styletts2.training.rules import StyleTts2Rules, transcribe_all
from tenuto.text.front_end import describe_symbols

logger = logging.getLogger(__name__)


class KokoroRules(StyleTts2Rules):
    """The table of symbols is fixed, since every Kokoro app has a copy of it."""

    _fewest_frames = 0

    def tokenise(self, entries: Sequence[Entry]) -> Iterator[Tokens | str]:
        written = self._written(entries)
        if unknown := sorted(
            {each for text in written for each in text} - self.spec.symbols.keys()
        ):
            logger.warning(
                "Kokoro has no %s; left out of the texts, as its apps do.",
                describe_symbols(unknown),
            )
        for entry, symbols in zip(entries, written, strict=True):
            yield self._tokens_of(entry, symbols)

    def _written(self, entries: Sequence[Entry]) -> list[str]:
        texts = [entry.text for entry in entries if not entry.phonemes]
        made: dict[str, str] = {}
        for spelling in sorted({self._spelling_of(text) for text in texts}):
            own = [text for text in texts if self._spelling_of(text) == spelling]
            spec = self.spec.model_copy(update={"spelling": spelling})
            made |= zip(own, transcribe_all(own, spec), strict=True)
        written = [entry.phonemes or made[entry.text] for entry in entries]
        return [self._as_known(unicodedata.normalize("NFC", symbols)) for symbols in written]

    def _spelling_of(self, text: str) -> Spelling:
        """Kokoro's apps spell in two ways, so each way gets half of the texts."""
        if self.spec.spelling == "kokoro" and zlib.crc32(text.encode()) % 2:
            return "kokoro_espeak"
        return self.spec.spelling
