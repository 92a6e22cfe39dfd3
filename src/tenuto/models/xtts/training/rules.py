"""What XTTS asks of a clip."""

from collections.abc import Iterator, Mapping, Sequence

from tenuto.data.manifest import Entry
from tenuto.data.rules import ClipRules, Tokens
from tenuto.errors import InputError
from tenuto.models.xtts.networks.dvae import code_count
from tenuto.models.xtts.spec import CODES_PER_SECOND, HOP_SIZE, INPUT_RATE, OUTPUT_RATE
from tenuto.models.xtts.text.languages import MissingExtraError
from tenuto.models.xtts.text.normalising import normalise, written_out
from tenuto.models.xtts.text.reading import has_words, respelled
from tenuto.models.xtts.text.vocabulary import Vocabulary, describe_characters
from tenuto.models.xtts.training.settings import XttsSettings

SHORTEST_SECONDS = 0.5


class XttsRules(ClipRules):
    """If it `extends`, `tokenise` first grows `vocabulary` to fit the texts."""

    def __init__(
        self,
        settings: XttsSettings,
        vocabulary: Vocabulary,
        lexicon: Mapping[str, str],
        extends: bool,
        normalises: bool = True,
    ) -> None:
        super().__init__(INPUT_RATE, HOP_SIZE, settings.language)
        self.vocabulary, self.lexicon = vocabulary, lexicon
        self._settings, self._extends = settings, extends
        self._normalise = normalise if normalises else written_out

    def _written_out(self, entry: Entry) -> str | InputError:
        if entry.token_ids or not entry.text:
            return InputError("XTTS reads letters, not phonemes or ids. Write the words out.")
        try:
            text = self._normalise(respelled(entry.text, self.lexicon), self.language)
        except MissingExtraError:
            raise
        except InputError as error:
            return error
        text = self.vocabulary.fitted(text)
        return (
            text
            if has_words(text)
            else InputError("its text has nothing to speak. Write what is said.")
        )

    def tokenise(self, entries: Sequence[Entry]) -> Iterator[Tokens | str]:
        texts, before = list(map(self._written_out, entries)), self.vocabulary
        if self._extends:
            usable = [text for text in texts if isinstance(text, str)]
            self.vocabulary = before.extended(usable, self.language, self._settings.new_tokens)
        for text in texts:
            if isinstance(text, InputError):
                yield str(text)
            elif unknown := self.vocabulary.unknown(text):
                yield (
                    f"the vocabulary lacks {describe_characters(unknown)}. Write that another "
                    "way, or set extend_vocabulary=true."
                )
            else:
                lacking = before.unknown(text) if before.languages else ()
                yield Tokens(self.vocabulary.encode(text, self.language), lacking=lacking)

    def objection(self, tokens: int, samples: int) -> str | None:
        sizes, seconds = self._settings.architecture, samples / INPUT_RATE
        shortest = SHORTEST_SECONDS
        if "decoder" in self._settings.stages:
            shortest = max(shortest, (self._settings.segment_frames + 2) * HOP_SIZE / OUTPUT_RATE)
        if tokens > sizes.most_tokens:
            return f"{tokens} tokens, over the limit of {sizes.most_tokens}. Split it."
        if code_count(samples) > sizes.most_codes:
            limit = sizes.most_codes / CODES_PER_SECOND
            return f"{seconds:.2f} s long, over the limit of {limit:.2f} s. Split it."
        if seconds < shortest:
            return f"{seconds:.2f} s long, under the limit of {shortest:.2f} s. Join it to another."
        return None

    def spoken_form(self, text: str) -> str | None:
        try:
            return normalise(text, self.language)
        except InputError:
            # `tokenise` gives the reason, with the clip's name.
            return None
