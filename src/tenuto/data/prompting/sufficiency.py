"""Whether a dataset has enough speech, and of every kind, to fine-tune a voice."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tenuto.data.prompting.kinds import NUMBERS, kinds_in, kinds_of
from tenuto.errors import listed
from tenuto.text.ipa import looks_like_ipa
from tenuto.text.splitting import sentences_of

# The benchmarks' voices had 6 to 8 minutes, and the German one 4.5.
FEWEST_MINUTES, ENOUGH_MINUTES, FEWEST_OF_A_KIND = 4, 6, 5


@dataclass(frozen=True)
class Sufficiency:
    """`minutes` are by speaker, and `kinds` count the sentences of each kind."""

    minutes: dict[str, float]
    kinds: dict[str, int]

    @property
    def scarce_kinds(self) -> list[str]:
        return [kind for kind, count in self.kinds.items() if count < FEWEST_OF_A_KIND]

    @property
    def lacks_something(self) -> bool:
        return bool(self.scarce_kinds) or min(self.minutes.values()) < ENOUGH_MINUTES

    def lines(self) -> Iterator[str]:
        least = min(self.minutes.values())
        few = [name for name, minutes in self.minutes.items() if minutes < ENOUGH_MINUTES]
        whose = f" of {listed(few, 5)}" if few and len(self.minutes) > 1 else ""
        if least >= ENOUGH_MINUTES:
            yield "There is enough speech to fine-tune a voice. Training from scratch takes hours."
        else:
            amount = "just enough" if least >= FEWEST_MINUTES else "too little"
            yield (
                f"There is {amount} speech{whose} to fine-tune a voice. "
                f"Aim for {ENOUGH_MINUTES} minutes or more."
            )
        if scarce := self.scarce_kinds:
            counts = ", ".join(f"{kind} ({self.kinds[kind]})" for kind in scarce)
            yield f"It has few {counts}, so the voice may speak those poorly."


def sufficiency_of(clips: Iterable[tuple[str, str | None, float]], language: str) -> Sufficiency:
    """Each clip is its text, its speaker and its seconds."""
    minutes: dict[str, float] = {}
    kinds = Counter(dict.fromkeys(kinds_in(language), 0))
    for text, speaker, seconds in clips:
        if looks_like_ipa(text):
            # Numbers cannot be told among phonemes.
            kinds.pop(NUMBERS, None)
        minutes[speaker or ""] = minutes.get(speaker or "", 0) + seconds / 60
        for sentence in sentences_of(text):
            kinds.update(kinds_of(sentence, language) & kinds.keys())
    return Sufficiency(minutes, dict(kinds))
