"""The voices that a new one can start from, to be heard before one is chosen."""

from contextlib import suppress
from dataclasses import dataclass

from tenuto.audio.files import read_sound
from tenuto.data.editing.sounds import playable
from tenuto.errors import InputError
from tenuto.models import family
from tenuto.models.interface import PublishedBase
from tenuto.text.languages import is_english
from tenuto.weights.hub import HubError
from tenuto.workflows.licensing import licences_of
from tenuto.workflows.workspace.folder import Dataset
from tenuto.workflows.workspace.listening import MOST_CHARACTERS, Listener

KOKORO = "kokoro"

_LONGEST_SAMPLE_SECONDS = 120
_SENTENCE = "This is how the base sounds, before it has learned your voice."


@dataclass(frozen=True)
class Base:
    """`source` is what `--from` takes. `freedom` is 0 for the public domain, and 3 at worst."""

    source: str
    terms: str
    use: str
    freedom: int
    stated_at: str


def bases(model: str, language: str) -> list[Base]:
    """Of `piper` or `kokoro`, in the order that `--from auto` prefers."""
    published = {} if model == KOKORO else _pipers(language)
    sources = list(published) or [KOKORO]
    found = [
        Base(source, each.terms, each.use, each.freedom, each.stated_at)
        for source, each in zip(sources, licences_of(sources), strict=True)
    ]
    is_other = {source: each.is_other_dialect for source, each in published.items()}
    return sorted(found, key=lambda base: (is_other.get(base.source, False), base.freedom))


def base_sound(listener: Listener, source: str, dataset: Dataset) -> bytes:
    """Its published sample, or else its own speech."""
    language = dataset.language
    if source != KOKORO:
        if not (base := _pipers(language).get(source)):
            raise InputError(f"{source:.80}: not a base for {language}. Choose another.")
        # The voice itself is a thousand times as large.
        with suppress(HubError):
            sound = read_sound(base.download_sample(), _LONGEST_SAMPLE_SECONDS)
            return playable(sound.mono, sound.sample_rate)
    is_own = source.startswith(f"piper:{language[:2]}_") and not is_english(language)
    texts = [row.text for row in dataset.rows() if row.text] if is_own else []
    return listener.speak(source, texts[0][:MOST_CHARACTERS] if texts else _SENTENCE)


def _pipers(language: str) -> dict[str, PublishedBase]:
    """Where the language has none, the English ones."""
    published = family("vits").published_bases
    assert published
    return {base.source: base for base in published(language) or published("en")}
