"""What VITS asks of a clip."""

import re
from collections.abc import Iterator, Sequence

from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.cache import cached_lines
from tenuto.data.manifest import Entry
from tenuto.data.rules import ClipRules, Tokens
from tenuto.text.front_end import FrontEnd
from tenuto.text.ipa import INLINE
from tenuto.text.lexicon import apply_lexicon
from tenuto.text.readings import number_reading


class VitsRules(ClipRules):
    """`tokenise` extends `front_end` by the `new_symbols` that the texts need."""

    def __init__(self, front_end: FrontEnd, audio: AudioFormat) -> None:
        super().__init__(audio.sample_rate, audio.hop_size, front_end.language)
        self.front_end = front_end
        self.new_symbols: list[str] = []

    def tokenise(self, entries: Sequence[Entry]) -> Iterator[Tokens | str]:
        # Symbols depend on the front end's rules, not on its ids.
        rules = self.front_end.model_dump(exclude={"symbols", "blank", "start", "end"})
        texts = [self._text_of(entry) for entry in entries]
        lines = cached_lines(texts, lambda text: "\n".join(self.front_end.utterance(text)), rules)
        self.new_symbols = self.front_end.unknown(
            symbol for line in lines if line for symbol in line.split("\n")
        )
        self.front_end = self.front_end.extended(self.new_symbols)
        known_ids, new = self.front_end.used_ids(), set(self.new_symbols)
        for entry, line in zip(entries, lines, strict=True):
            symbols = line.split("\n")
            if entry.token_ids and (strange := set(entry.token_ids) - known_ids):
                yield f"the voice has no token id {min(strange)}. Correct it."
            elif entry.token_ids:
                yield Tokens(entry.token_ids)
            elif self._cannot_read(entry):
                yield "this voice reads letters, not phonemes. Write words, or set data.columns."
            elif not any(symbol.isalnum() for symbol in symbols):
                yield "its text has nothing to speak. Write what is said."
            else:
                phonemes = symbols if self.front_end.units == "phonemes" else ()
                yield Tokens(self.front_end.encode(symbols), phonemes, sorted(new & set(symbols)))

    def _cannot_read(self, entry: Entry) -> bool:
        return self.front_end.units == "characters" and bool(INLINE.search(entry.spoken))

    def _text_of(self, entry: Entry) -> str:
        if entry.token_ids or self._cannot_read(entry):
            return ""
        # StyleTTS 2's lists put a space before punctuation, and no VITS voice has met that.
        return re.sub(r" +(?=[,.;:!?])", "", entry.spoken) if entry.phonemes else entry.text

    def spoken_form(self, text: str) -> str | None:
        if self.front_end.units == "characters":
            return None
        return number_reading(apply_lexicon(text, self.front_end.lexicon), self.language)

    def objection(self, tokens: int, samples: int) -> str | None:
        if (frames := samples // self.hop_size) < tokens:
            return (
                f"{tokens} tokens cannot be aligned with {frames} frames. "
                "Check that the text belongs to this audio."
            )
        return None
