"""Measuring speech with whichever of the judging models are installed."""

import hashlib
import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import soxr
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.caching import digest, remembered
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.hardware import choose_device
from tenuto.engine.runtime.tensors import visiting
from tenuto.errors import InputError, install_command
from tenuto.files import cache_folder
from tenuto.listening import SAMPLE_RATE, naturalness, prosody, speaker
from tenuto.listening.whisper import Whisper
from tenuto.quality.scores import Scores
from tenuto.quality.texts import SHORT_PHRASES
from tenuto.text.languages import UNSPACED_LANGUAGES

logger = logging.getLogger(__name__)

Found = TypeVar("Found")

# Raise this when a change makes old entries wrong.
_CACHE_VERSION = 1
_INSTALL_EXTRA = f"Run: {install_command('evaluation')}"
# A voice that goes on for longer is babbling, and its first half minute shows that.
_LONGEST_SECONDS = 30
_JOINED_SAMPLES, _PAUSE = 30 * SAMPLE_RATE, np.zeros(SAMPLE_RATE // 10, np.float32)
_LENGTH_TOLERANCE, _RIGHT_WORDS = 0.07, 0.7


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
    """Loads its models at once. `missing` maps each score that it lacks to the reason and fix.

    A `quick` one has Whisper hear many sentences at once. `pace` is the seconds that it took for
    a second of the recordings.

    The models wait on the CPU, and take a GPU's memory only while they listen.
    """

    def __init__(
        self,
        language: str,
        whisper: str,
        device: str,
        speaker_model: str | speaker.SpeakerModel = speaker.AUTO,
        *,
        quick: bool = False,
    ) -> None:
        self._language, self._quick, self.pace = language, quick, 0.0
        self._device = choose_device(device)
        self._encoder = speaker.open_speaker_model(speaker_model)
        self.names = {"likeness": self._encoder.name}
        self._target: Tensor | None = None
        self.missing: dict[str, str] = {}
        self.whisper: Whisper | None = None
        try:
            listener = Whisper(language, whisper, "cpu")
            listener.load()
            self.whisper = listener
        except InputError as error:
            self.missing |= dict.fromkeys(("wer", "cer"), str(error))
        self._rater = None
        if weights := naturalness.find_weights():
            self._rater = naturalness.Rater(weights)
            self.names["naturalness"] = naturalness.NAME
        else:
            self.missing["naturalness"] = f"It needs the distillmos package. {_INSTALL_EXTRA}"
        try:
            prosody.speaking_rate([], ["a"], language)
        except InputError as error:
            self.missing["speaking_rate"] = str(error)

    @property
    def identity(self) -> str:
        """Scores can be compared only if they are by judges with the same."""
        words = self.whisper and (self.whisper.name, self._language, self._quick)
        return repr((words, self._encoder.identity, self.names.get("naturalness")))

    def meet(self, recordings: Sequence[Utterance]) -> Scores:
        """Take these as the speaker that `score` measures likeness to, and score them.

        Their own likeness is that of one half to the other.
        """
        found = self._by_models(recordings, remember=True)
        self._target = vectors = torch.tensor(found["vectors"])
        self.pace = found["seconds"] * SAMPLE_RATE / max(sum(len(r.samples) for r in recordings), 1)
        own = self._encoder.likeness(vectors[::2], vectors[1::2]) if len(vectors) > 1 else None
        return self._scores(recordings, found, own)

    def score(
        self, utterances: Sequence[Utterance], *, remember: bool = False
    ) -> tuple[Scores, list[Misheard]]:
        """`remember` is for speech that a later run may bring again."""
        found, likeness = self._by_models(utterances, remember), None
        if self._target is not None:
            likeness = self._encoder.likeness(torch.tensor(found["vectors"]), self._target)
        misheard = [Misheard(*pair) for pair in found["misheard"]]
        return self._scores(utterances, found, likeness), misheard

    def _scores(
        self, utterances: Sequence[Utterance], found: dict[str, Any], likeness: float | None
    ) -> Scores:
        clips, texts = [each.samples for each in utterances], [each.text for each in utterances]
        pitch, rate = prosody.pitch_of(clips), None
        if "speaking_rate" not in self.missing:
            rate = prosody.speaking_rate(clips, texts, self._language)
        return Scores(
            **found["scores"],
            likeness=likeness,
            voiced=pitch.voiced,
            pitch_hz=pitch.median_hz,
            pitch_range=pitch.range_semitones,
            speaking_rate=rate or None,
        )

    def _by_models(self, utterances: Sequence[Utterance], remember: bool) -> dict[str, Any]:
        """The slow part of scoring, as JSON."""
        clips = [each.samples for each in utterances]

        def listen() -> dict[str, Any]:
            began, (scores, misheard) = time.monotonic(), self._words(utterances)
            if self._rater:
                scores = replace(scores, naturalness=self._rater.rate(clips))
            return {
                "scores": scores.measured(),
                "misheard": [[each.text, each.heard] for each in misheard],
                "vectors": self._encoder.embed(clips).tolist(),
                "seconds": time.monotonic() - began,
            }

        measure = partial(self._on_the_device, listen)
        if not remember:
            return measure()
        sounds = [hashlib.sha256(clip.tobytes()).hexdigest() for clip in clips]
        key = digest(_CACHE_VERSION, self.identity, [each.text for each in utterances], sounds)
        return remembered(cache_folder("judged") / f"{key}.json", measure)

    def _on_the_device(self, listen: Callable[[], Found]) -> Found:
        """Or on the CPU, where they do not fit beside a model in training."""
        if self._device.type == "cpu":
            return listen()
        models = self.whisper and self.whisper.network, self._rater, self._encoder
        networks = nn.ModuleList(each for each in models if isinstance(each, nn.Module))

        def visit() -> Found:
            with visiting(networks, self._device):
                return listen()

        if (found := memory.if_it_fits(visit)) is not None:
            return found
        logger.warning("The GPU has no room for the judges, so they listen on the CPU from now on.")
        self._device = torch.device("cpu")
        return listen()

    def misheard_phrases(self, phrases: Sequence[Utterance]) -> list[Misheard]:
        """Of `SHORT_PHRASES`, each of which is right only as a whole."""

        def plain(text: str) -> str:
            return re.sub(r"\W", "", text.casefold())

        hearings = self._on_the_device(partial(self._hear, phrases))
        return [
            Misheard(phrase.text, heard)
            for phrase, heard in zip(phrases, hearings, strict=False)
            if plain(heard) not in map(plain, SHORT_PHRASES[phrase.text])
        ]

    def _hear(self, utterances: Sequence[Utterance]) -> list[str]:
        clips = [each.samples for each in utterances]
        return [each.text for each in self.whisper.transcribe(clips)] if self.whisper else []

    def _hear_joined(
        self, utterances: Sequence[Utterance], whisper: Whisper
    ) -> list[tuple[str, str]]:
        """(text, transcript) of groups. Whisper takes as long for a sentence as for 30 seconds."""
        groups: list[list[Utterance]] = []
        room = 0
        for each in utterances:
            if len(each.samples) > room:
                groups.append([])
                room = _JOINED_SAMPLES
            groups[-1].append(each)
            room -= len(each.samples) + len(_PAUSE)
        joined = [_joined(group) for group in groups]
        pairs: list[tuple[str, str]] = []
        for group, whole, heard in zip(groups, joined, self._hear(joined), strict=True):
            if len(group) > 1 and _lost_its_place(*map(whisper.words_of, (whole.text, heard))):
                pairs += self._hear_each(group)
            else:
                pairs.append((whole.text, heard))
        return pairs

    def _hear_each(self, utterances: Sequence[Utterance]) -> list[tuple[str, str]]:
        return list(zip((each.text for each in utterances), self._hear(utterances), strict=True))

    def _words(self, utterances: Sequence[Utterance]) -> tuple[Scores, list[Misheard]]:
        if not (whisper := self.whisper):
            return Scores(), []
        written = [u for u in utterances if "[[" not in u.text and whisper.words_of(u.text)]
        if not written:
            return Scores(), []
        misheard, wrong, total = [], np.zeros(2), np.zeros(2)
        hearings = self._hear_joined(written, whisper) if self._quick else self._hear_each(written)
        for text, heard in hearings:
            words = whisper.words_of(text), whisper.words_of(heard)
            pairs = words, ("".join(words[0]), "".join(words[1]))
            # Whisper can loop on one bad clip, which must not outweigh all the others.
            wrong += [min(Levenshtein.distance(meant, got), len(meant)) for meant, got in pairs]
            total += [len(meant) for meant, _ in pairs]
            if words[0] != words[1]:
                misheard.append(Misheard(text, heard))
        wer, cer = map(float, wrong / total)
        has_words = whisper.language not in UNSPACED_LANGUAGES
        return Scores(wer=wer if has_words else None, cer=cer), misheard


def _lost_its_place(meant: Sequence[str], heard: Sequence[str]) -> bool:
    """Right words at the wrong length: Whisper dropped or repeated a sentence. Babble has none."""
    length = len("".join(meant))
    is_off = abs(len("".join(heard)) - length) > _LENGTH_TOLERANCE * length
    words = set(heard)
    return is_off and len(words & set(meant)) > max(_RIGHT_WORDS * len(words), 1)


def _joined(group: Sequence[Utterance]) -> Utterance:
    pieces = [piece for each in group for piece in (each.samples, _PAUSE)]
    return Utterance(" ".join(each.text for each in group), np.concatenate(pieces[:-1]))
