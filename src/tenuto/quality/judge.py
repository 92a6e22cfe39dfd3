"""Measuring speech with whichever of the judging models are installed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import soxr
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from tenuto.audio.files import Samples
from tenuto.errors import InputError, install_command
from tenuto.quality import naturalness, prosody, speaker
from tenuto.quality.scores import Scores
from tenuto.quality.texts import SHORT_PHRASES
from tenuto.quality.whisper import SAMPLE_RATE, Whisper

_INSTALL_EXTRA = f"Run: {install_command('evaluation')}"
# A voice that goes on for longer is babbling, and its first half minute shows that.
_LONGEST_SECONDS = 30


@dataclass(frozen=True)
class Utterance:
    """`samples`: [samples] at `SAMPLE_RATE`. `text` may hold phonemes in [[ ]]."""

    text: str
    samples: Samples

    @classmethod
    def of(cls, text: str, samples: Samples, sample_rate: int) -> Self:
        # Speech that is not finite would be played as silence, and is judged so.
        heard = np.nan_to_num(samples[: _LONGEST_SECONDS * sample_rate], posinf=0, neginf=0)
        return cls(text, soxr.resample(heard, sample_rate, SAMPLE_RATE))


@dataclass(frozen=True)
class Misheard:
    text: str
    heard: str


class Judge:
    """Loads its models at once. `missing` maps each score that it lacks to the reason and fix."""

    def __init__(self, language: str, whisper: str, device: str) -> None:
        self._language = language
        self._target: Tensor | None = None
        self.missing: dict[str, str] = {}
        self.whisper: Whisper | None = None
        try:
            listener = Whisper(language, whisper, device)
            listener.load()
            self.whisper = listener
        except InputError as error:
            self.missing |= dict.fromkeys(("wer", "cer"), str(error))
        self._encoder = self._rater = None
        if weights := speaker.find_weights():
            self._encoder = speaker.SpeakerEncoder(weights)
        else:
            self.missing["likeness"] = f"It needs a speaker encoder. Run: {speaker.INSTALL}"
        if weights := naturalness.find_weights():
            self._rater = naturalness.Rater(weights)
        else:
            self.missing["naturalness"] = f"It needs the speechmos package. {_INSTALL_EXTRA}"
        try:
            prosody.speaking_rate([], ["a"], language)
        except InputError as error:
            self.missing["speaking_rate"] = str(error)

    def meet(self, recordings: Sequence[Utterance]) -> None:
        """Take these as the speaker that `score` measures likeness to."""
        if self._encoder:
            self._target = self._encoder.embed([each.samples for each in recordings])

    def score_recordings(self, recordings: Sequence[Utterance]) -> Scores:
        """Of those that it has met. Their likeness is that of one half to the other."""
        vectors, own = self._target, None
        if vectors is not None and len(vectors) > 1:
            own = speaker.likeness(vectors[::2], vectors[1::2])
        return replace(self.score(recordings)[0], likeness=own)

    def score(self, utterances: Sequence[Utterance]) -> tuple[Scores, list[Misheard]]:
        clips, texts = [each.samples for each in utterances], [each.text for each in utterances]
        pitch, (scores, misheard) = prosody.pitch_of(clips), self._words(utterances)
        scores = replace(
            scores, voiced=pitch.voiced, pitch_hz=pitch.median_hz, pitch_range=pitch.range_semitones
        )
        if "speaking_rate" not in self.missing:
            rate = prosody.speaking_rate(clips, texts, self._language)
            scores = replace(scores, speaking_rate=rate or None)
        if self._encoder and self._target is not None:
            vectors = self._encoder.embed(clips)
            scores = replace(scores, likeness=speaker.likeness(vectors, self._target))
        if self._rater:
            scores = replace(scores, naturalness=self._rater.rate(clips))
        return scores, misheard

    def misheard_phrases(self, phrases: Sequence[Utterance]) -> list[Misheard]:
        """Of `SHORT_PHRASES`, each of which is right only as a whole."""

        def plain(text: str) -> str:
            return re.sub(r"\W", "", text.casefold())

        return [
            Misheard(phrase.text, heard)
            for phrase, heard in zip(phrases, self._hear(phrases), strict=False)
            if plain(heard) not in map(plain, SHORT_PHRASES[phrase.text])
        ]

    def _hear(self, utterances: Sequence[Utterance]) -> list[str]:
        clips = [each.samples for each in utterances]
        return [each.text for each in self.whisper.transcribe(clips)] if self.whisper else []

    def _words(self, utterances: Sequence[Utterance]) -> tuple[Scores, list[Misheard]]:
        if not (whisper := self.whisper):
            return Scores(), []
        written = [u for u in utterances if "[[" not in u.text and whisper.words_of(u.text)]
        if not written:
            return Scores(), []
        misheard, wrong, total = [], np.zeros(2), np.zeros(2)
        for utterance, heard in zip(written, self._hear(written), strict=True):
            words = whisper.words_of(utterance.text), whisper.words_of(heard)
            pairs = words, ("".join(words[0]), "".join(words[1]))
            # Whisper can loop on one bad clip, which must not outweigh all the others.
            wrong += [min(Levenshtein.distance(meant, got), len(meant)) for meant, got in pairs]
            total += [len(meant) for meant, _ in pairs]
            if words[0] != words[1]:
                misheard.append(Misheard(utterance.text, heard))
        wer, cer = map(float, wrong / total)
        has_words = whisper.language not in prosody.UNSPACED_LANGUAGES
        return Scores(wer=wer if has_words else None, cer=cer), misheard
