"""What a model asks of a clip. `check` and `train` screen the data by the same rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenuto.data.manifest import Entry


@dataclass(frozen=True)
class Tokens:
    """One text as the model reads it.

    `phonemes` are counted for the report on coverage; a model that reads letters gives none.
    `lacking` are its symbols that the base has not learned, and that training will add.
    """

    ids: Sequence[int]
    phonemes: Sequence[str] = ()
    lacking: Sequence[str] = ()


class ClipRules(ABC):
    """A reason is a clause and its fix, as in "412 tokens, over the limit of 402. Split it."."""

    def __init__(self, sample_rate: int, hop_size: int, language: str) -> None:
        self.sample_rate = sample_rate
        self.hop_size = hop_size
        self.language = language

    @abstractmethod
    def tokenise(self, entries: Sequence[Entry]) -> Iterable[Tokens | str]:
        """For each entry in order, its tokens or the reason why it has none.

        It gets all entries, so it can first grow the symbol table to fit them. If it raises
        `RefusedTextsError` before that, it is called again without those texts.
        """

    @abstractmethod
    def objection(self, tokens: int, samples: int) -> str | None:
        """Why some stage cannot take a clip of so many tokens, and samples at `sample_rate`."""

    def spoken_form(self, text: str) -> str | None:
        """What the model makes of a number such as "1455", to show to the user."""
        return None
