"""What is measured of speech, and how far that falls short of the recordings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from tenuto.quality.prosody import semitones_apart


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

    @classmethod
    def among(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        return cls(**{field.name: values.get(prefix + field.name) for field in fields(cls)})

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
# What a voice is held to where there are no recordings: the low end of read speech.
_USUAL = Scores(cer=0.01, voiced=0.55, pitch_range=2.5, naturalness=3.2)
_A_FLAW_BELOW = 0.75
USABLE_BELOW = 0.5


@dataclass(frozen=True)
class _Trait:
    """A gap costs nothing up to `free`, and each further `half` halves the voice's worth."""

    free: float
    half: float
    flaw: str
    advice: str


_NEARER_BASE = "Start from a base nearer the speaker in pitch, or train for longer."
_TRAITS = {
    "cer": _Trait(
        0.01,
        0.1,
        "is hard to understand",
        "Look for wrong texts with `tenuto check --transcripts`, then train for longer.",
    ),
    "likeness": _Trait(
        0, 0.2, "does not sound like the speaker", "Train for longer, or add recordings."
    ),
    "voiced": _Trait(0.1, 0.25, "whispers or is hoarse", _NEARER_BASE),
    "pitch_hz": _Trait(1, 4, "is at the wrong pitch", _NEARER_BASE),
    "pitch_range": _Trait(0.5, 0.15, "buzzes or drones on one note", _NEARER_BASE),
    "speaking_rate": _Trait(
        0.08, 0.4, "is at the wrong pace", "Change its speed with a setting of `tenuto say`."
    ),
    "naturalness": _Trait(0, 1.5, "sounds rough or noisy", "Train for longer."),
}


@dataclass(frozen=True)
class Comparison:
    """`kept` has, for each trait that both sides have, a factor from 0 to 1."""

    kept: dict[str, float]

    @property
    def shortfall(self) -> float:
        """0 is as good as the recordings, and 1 useless. One bad trait is enough to near 1."""
        return 1 - math.prod(self.kept.values())

    @property
    def flaws(self) -> list[str]:
        """The worst first, each completing "The voice ..."."""
        return [trait.flaw for trait in self._failing()]

    @property
    def advice(self) -> str | None:
        return next((trait.advice for trait in self._failing()), None)

    def _failing(self) -> list[_Trait]:
        ranked = sorted(self.kept, key=self.kept.__getitem__)
        failing = [name for name in ranked if self.kept[name] < _A_FLAW_BELOW]
        # Several small gaps can add up to a poor voice.
        if not failing and self.shortfall >= USABLE_BELOW:
            failing = ranked[:1]
        return [_TRAITS[name] for name in failing]


def compare(voice: Scores, recordings: Scores | None) -> Comparison:
    target = Scores(**_USUAL.measured() | (recordings or Scores()).measured())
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
            yield name, 1 - own / wanted if wanted else 0
        else:
            yield name, wanted - own
