"""What is measured of speech, and how far that falls short of the recordings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tenuto.listening.prosody import semitones_apart


@dataclass(frozen=True)
class Scores:
    """None is what could not be measured. Rates and shares run from 0 to 1."""

    wer: float | None = None
    cer: float | None = None
    likeness: float | None = None
    voiced: float | None = None
    pitch_hz: float | None = None
    pitch_range: float | None = None
    speaking_rate: float | None = None
    naturalness: float | None = None

    def measured(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def shown(self, name: str) -> str:
        value = getattr(self, name)
        return "-" if value is None else LABELS[name][1].format(value)


LABELS = {
    "wer": ("Word error rate", "{:.1%}"),
    "cer": ("Character error rate", "{:.1%}"),
    "likeness": ("Likeness", "{:.2f}"),
    "voiced": ("Voiced share", "{:.0%}"),
    "pitch_hz": ("Median pitch", "{:.0f} Hz"),
    "pitch_range": ("Pitch range", "{:.1f} semitones"),
    "speaking_rate": ("Speaking rate", "{:.1f} sounds/s"),
    "naturalness": ("Naturalness", "{:.2f} of 5"),
}
MEANINGS = {
    "wer": "Words that a speech recogniser gets wrong. Lower is better",
    "cer": "The same, counted in letters",
    "likeness": "How much it sounds like the speaker. 1 is best",
    "voiced": "How much is tone, not breath. Best near the recordings",
    "pitch_hz": "How high the voice is. Best near the recordings",
    "pitch_range": "How much it rises and falls. Near 0 is a drone",
    "speaking_rate": "How fast it speaks. Best near the recordings",
    "naturalness": "How listeners would likely rate it. Higher is better",
}
# What a voice is held to where there are no recordings: the low end of read speech.
USUAL = Scores(cer=0.01, likeness=0.95, voiced=0.55, pitch_range=2.5, naturalness=4.0)
# Beside a reader who is livelier than this, an ordinary voice is still no drone.
_LIVELY_SEMITONES = 5
_A_FLAW_BELOW = 0.75
# Shortfalls: of every clean voice, and of one that is also like the speaker.
CLEAN_BELOW = 0.5
CLOSE_BELOW = CLEAN_BELOW * (1 - _A_FLAW_BELOW)
# The traits that say who speaks. A flaw in any other makes a voice unclean.
_OF_THE_PERSON = ("likeness", "pitch_hz", "speaking_rate")


@dataclass(frozen=True)
class _Trait:
    """A gap costs nothing up to `free`, and each further `half` halves the voice's worth."""

    free: float
    half: float
    flaw: str
    advice: str


_NEARER_BASE = "Start from a base nearer the speaker in pitch, or train for longer."
_ANEW = "Start again from a base nearer the speaker, or with a lower learning_rate."
_TRAITS = {
    "cer": _Trait(
        0.01,
        0.1,
        "is hard to understand",
        "Look for wrong texts with `tenuto check --transcripts`, then train for longer.",
    ),
    "likeness": _Trait(
        0, 0.9, "does not sound like the speaker", "Train for longer, or add recordings."
    ),
    "voiced": _Trait(0.1, 0.25, "whispers or is hoarse", _ANEW),
    "pitch_hz": _Trait(1, 4, "is at the wrong pitch", _NEARER_BASE),
    "pitch_range": _Trait(0.5, 0.15, "buzzes or drones on one note", _ANEW),
    "speaking_rate": _Trait(
        0.08, 0.4, "is at the wrong pace", "Change its speed with a setting of `tenuto say`."
    ),
    "naturalness": _Trait(0, 1.2, "sounds rough or noisy", "Train for longer."),
}


@dataclass(frozen=True)
class Comparison:
    """`kept` has, for each trait that both sides have, a factor from 0 to 1.

    `besides` is one more factor on the voice's worth, which is never named as a flaw.
    """

    kept: dict[str, float]
    besides: float = 1.0

    @property
    def is_clean(self) -> bool:
        return all(name in _OF_THE_PERSON for name in self.failing)

    @property
    def shortfall(self) -> float:
        """From 0 to 1. Clean voices come first, under `CLEAN_BELOW`, the most alike leading."""
        if self.is_clean:
            # A few sentences vary too much in pitch and pace for small gaps in those to count.
            alike = math.prod(self.kept.get(name, 1) for name in {"likeness", *self.failing})
            return CLEAN_BELOW * (1 - alike * self.besides)
        return 1 - (1 - CLEAN_BELOW) * math.prod(self.kept.values()) * self.besides

    @property
    def failing(self) -> list[str]:
        """The traits that have a flaw: those that make it unclean first, then the worst."""
        names = [name for name, kept in self.kept.items() if kept < _A_FLAW_BELOW]
        return sorted(names, key=lambda name: (name in _OF_THE_PERSON, self.kept[name]))

    @property
    def flaws(self) -> list[str]:
        """Each completes "The voice ..."."""
        return [_TRAITS[name].flaw for name in self.failing]

    @property
    def complaint(self) -> str:
        """The flaws in one sentence."""
        return f"The voice {'; '.join(self.flaws)}."

    @property
    def advice(self) -> str | None:
        return next((_TRAITS[name].advice for name in self.failing), None)


def compare(voice: Scores, recordings: Scores | None) -> Comparison:
    target = Scores(**USUAL.measured() | (recordings or Scores()).measured())
    return Comparison(
        {
            name: 0.5 ** (max(gap - _TRAITS[name].free, 0) / _TRAITS[name].half)
            for name, gap in _gaps(voice.measured(), target.measured())
        }
    )


def _gaps(voice: Mapping[str, float], target: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    for name in _TRAITS:
        if name not in voice or name not in target:
            continue
        own, wanted = voice[name], target[name]
        if name == "cer":
            yield name, own - wanted
        elif name == "pitch_hz":
            yield name, semitones_apart(own, wanted)
        elif name == "speaking_rate":
            yield name, abs(math.log(own / wanted))
        elif name in ("voiced", "pitch_range"):
            wanted = min(wanted, _LIVELY_SEMITONES) if name == "pitch_range" else wanted
            yield name, 1 - own / wanted if wanted else 0
        else:
            yield name, wanted - own
