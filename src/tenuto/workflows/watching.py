"""Hearing a sentence now and then, to catch a fine-tune that collapses to a drone or a whisper."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tenuto.errors import NonFiniteSpeechError
from tenuto.listening.prosody import Pitch, pitch_of
from tenuto.quality.judge import Utterance
from tenuto.quality.scores import USUAL

logger = logging.getLogger(__name__)

# Of the recordings' value, or of the low end of read speech if that is lower. Both lie well
# under what the verdict calls a flaw, since a false alarm costs training.
_LEAST_VOICED, _LEAST_RANGE = 0.5, 0.4
_SENTENCES_TO_CONFIRM = 3
# Early looks are closer together, but never nearer than this many times their own cost.
_SHORTEST_WAIT = 8
_PART_OF_THE_SHARE = 0.25


class PitchWatch:
    """`speak` gives the present voice's speech of some of `texts`."""

    def __init__(
        self,
        recordings: Sequence[Utterance],
        texts: Sequence[str],
        speak: Callable[[Sequence[str]], Iterable[Utterance]],
    ) -> None:
        self._recordings, self._texts, self._speak = recordings, texts, speak

    @cached_property
    def _recorded(self) -> Pitch:
        return pitch_of([each.samples for each in self._recordings])

    def collapse(self, *, is_known_sound: bool = True) -> str | None:
        """What has happened to the voice, if anything.

        One odd sentence does not condemn a voice, and one good sentence does not make it known.
        """
        try:
            clips = [each.samples for each in self._speak(self._texts[:1])]
            if is_known_sound and not self._fault_in(pitch_of(clips)):
                return None
            clips += [each.samples for each in self._speak(self._texts[1:_SENTENCES_TO_CONFIRM])]
        except NonFiniteSpeechError:
            return "the voice gives NaN or infinity in place of sound"
        return self._fault_in(pitch_of(clips))

    def _fault_in(self, own: Pitch) -> str | None:
        theirs = self._recorded
        if own.voiced < _LEAST_VOICED * min(theirs.voiced, USUAL.voiced or 0):
            return (
                f"the voice whispers or is silent ({own.voiced:.0%} of it is voiced, and "
                f"{theirs.voiced:.0%} of the recordings)"
            )
        wanted = min(theirs.core_semitones or 0, USUAL.pitch_range or 0)
        if own.core_semitones is not None and own.core_semitones < _LEAST_RANGE * wanted:
            return (
                f"the voice drones on one note, at {own.median_hz:.0f} Hz (its pitch spans "
                f"{own.core_semitones:.1f} semitones, and the recordings' "
                f"{theirs.core_semitones:.1f})"
            )
        return None


def seconds_to_wait(cost: float, into_stage: float, share: float) -> float:
    """The waits double from the stage's start, until looking takes its part of `share`."""
    longest = cost / (_PART_OF_THE_SHARE * share) if share else math.inf
    return min(max(into_stage, _SHORTEST_WAIT * cost), longest)
