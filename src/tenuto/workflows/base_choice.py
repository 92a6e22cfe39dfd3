"""`--from auto`: of the freest published voices of the dialect, the nearest to the speaker."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from tenuto.audio.files import Samples, read_audio
from tenuto.caching import digest, is_stored, store_bytes
from tenuto.data.cache import as_trained_on
from tenuto.data.manifest import read_listing, readable
from tenuto.errors import InputError, listed
from tenuto.files import cache_folder
from tenuto.listening import SAMPLE_RATE, speaker
from tenuto.listening.prosody import pitch_of, semitones_apart
from tenuto.models import DEFAULT_MODEL, family
from tenuto.models.interface import Family, PublishedBase, Voice
from tenuto.models.settings import RunSettings
from tenuto.terminal import with_progress
from tenuto.validation import validated
from tenuto.weights.hub import HubError
from tenuto.weights.licences import Freedom
from tenuto.workflows.licensing import licences_of
from tenuto.workflows.trial import spoken
from tenuto.workflows.voices import load_voice, open_voice

logger = logging.getLogger(__name__)

AUTO = "auto"

_CLIPS_HEARD, _TEXTS_SPOKEN, _BASES_NAMED = 12, 3, 5
_LONGEST_SAMPLE_SECONDS = 120
# In units of likeness. An octave weighs about as much as being a stranger does.
_COST_OF_A_SEMITONE = 0.06
_COST_OF_A_LOW_RATE = 0.2
# It has the most voices, and the freest.
_STAND_IN_LANGUAGE = "en"


@dataclass(frozen=True)
class ChosenBase:
    """`source` is what `--from` would name. The rest was opened to choose it, and is used again."""

    source: str
    opened: tuple[Family, Voice]
    speaker_model: speaker.SpeakerModel


@dataclass(frozen=True)
class _Match:
    base: PublishedBase
    pitch_hz: float
    semitones: float
    likeness: float

    @property
    def distance(self) -> float:
        costs = _COST_OF_A_SEMITONE * self.semitones + _COST_OF_A_LOW_RATE * self.base.has_low_rate
        return costs - self.likeness

    def __str__(self) -> str:
        return f"{self.base.source}: {self.pitch_hz:.0f} Hz, likeness {self.likeness:.2f}"


class _Search:
    """For the first speaker of the data, whom a trained voice also speaks as by default.

    It keeps what it passed over, to tell of all that in one line.
    """

    def __init__(self, data: Path, settings: RunSettings) -> None:
        self._texts, clips = _some_clips(data, settings)
        if not (pitch_hz := pitch_of(clips).median_hz):
            raise InputError(
                f"{data}: no voiced speech to choose a base by. Run `tenuto check`, or name a base."
            )
        self._pitch_hz = pitch_hz
        self._model = speaker.open_speaker_model(settings.quality.speaker_model)
        self._vectors = self._model.embed(clips)
        self._passed_over: dict[str, list[str]] = {}

    def best_of(self, bases: Sequence[PublishedBase]) -> ChosenBase | None:
        """Likeness decides only among equals in dialect and licence: training mends neither."""
        read = licences_of([base.source for base in bases])
        ranks: dict[tuple[bool, Freedom], list[PublishedBase]] = {}
        for base, licence in zip(bases, read, strict=True):
            ranks.setdefault((base.is_other_dialect, licence.freedom), []).append(base)
        return next(filter(None, (self._nearest(ranks[rank]) for rank in sorted(ranks))), None)

    def passed_over(self) -> str:
        groups = self._passed_over.items()
        return "; ".join(f"{listed(names, _BASES_NAMED)} ({reason})" for reason, names in groups)

    def _nearest(self, bases: Sequence[PublishedBase]) -> ChosenBase | None:
        matches = []
        for base in with_progress(bases, len(bases), "Hearing bases"):
            with self._passing_over(base):
                matches.append(self._match(base))
        matches.sort(key=lambda match: match.distance)
        for at, match in enumerate(matches):
            with self._passing_over(match.base):
                opened = open_voice(match.base.source)
                logger.info(
                    "The speaker is at %.0f Hz. The nearest bases, with likeness by %s:%s",
                    self._pitch_hz,
                    self._model.name,
                    "".join(f"\n  {each}" for each in matches[at : at + _BASES_NAMED]),
                )
                if match.base.is_other_dialect:
                    logger.warning("No voice of that dialect can be had, so another's is taken.")
                return ChosenBase(match.base.source, opened, self._model)
        return None

    def _match(self, base: PublishedBase) -> _Match:
        clips = _speech_of(base, self._texts)
        pitch_hz = pitch_of(clips).median_hz or math.inf
        likeness = self._model.likeness(self._model.embed(clips), self._vectors)
        return _Match(base, pitch_hz, semitones_apart(pitch_hz, self._pitch_hz), likeness)

    @contextmanager
    def _passing_over(self, base: PublishedBase) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            reason = error.reason if isinstance(error, HubError) else " ".join(str(error).split())
            self._passed_over.setdefault(reason, []).append(base.source)


def nearest_base(data: Path, given: Mapping[str, Any]) -> ChosenBase:
    """Where the language has no voice to be had, an English one."""
    model = family(str(given.get("model", DEFAULT_MODEL)))
    if model.published_bases is None:
        raise InputError(f"--from auto: {model.name} has no catalogue of voices. Name a base.")
    known = {key: given[key] for key in ("language", "data", "quality") if key in given}
    settings = validated(RunSettings, known, "Settings")
    language, own = settings.language, model.published_bases(settings.language)
    logger.info("Choosing a base for %s", language)
    search = _Search(data, settings)
    chosen = search.best_of(own)
    others = [] if chosen else model.published_bases(_STAND_IN_LANGUAGE)
    is_borrowed = bool(others) and others[0].source not in [base.source for base in own]
    if is_borrowed:
        chosen = search.best_of(others)
    passed_over = search.passed_over()
    if chosen is None:
        raise InputError(
            f"--from auto: no published voice of {language} could be opened. "
            + f"Passed over: {passed_over}. " * bool(passed_over)
            + "Try again, or give the path of a base."
        )
    if passed_over:
        logger.warning("Passed over: %s.", passed_over)
    if is_borrowed:
        logger.warning(
            "No voice of %s %s, so an English one is the base. It learns %s from your "
            "recordings alone, and may keep an accent.",
            language,
            "could be opened" if own else "is published",
            language,
        )
    logger.info("Starting from %s", chosen.source)
    return chosen


def _some_clips(data: Path, settings: RunSettings) -> tuple[list[str], list[Samples]]:
    entries = read_listing(data, settings.data, settings.language).entries
    own = [entry for entry in entries if entry.speaker == entries[0].speaker]
    shuffled = (own[at] for at in np.random.default_rng(0).permutation(len(own)))
    # The screening that follows names those that cannot be read.
    some = list(islice(readable(shuffled, settings.data.max_seconds, logging.DEBUG), _CLIPS_HEARD))
    heard = [as_trained_on(sound, settings.data.denoise).at_rate(SAMPLE_RATE) for _, sound in some]
    return [entry.spoken for entry, _ in some], heard


def _speech_of(base: PublishedBase, texts: Sequence[str]) -> list[Samples]:
    """Its published sample, which is a thousandth of its size, or else its own speech."""
    try:
        return [read_audio(base.download_sample(), SAMPLE_RATE, _LONGEST_SAMPLE_SECONDS)]
    except InputError:
        logger.debug("%s has no sample to be had, so the voice itself is heard", base.source)
    path = cache_folder("bases") / f"{digest(base.source, texts)}.safetensors"
    if not is_stored(path):
        voice = load_voice(base.source)
        voice.device = "cpu"
        speech = islice(spoken(voice, texts, speaker=None, seed=0), _TEXTS_SPOKEN)
        store_bytes(path, save({str(at): each.samples for at, each in enumerate(speech)}))
    return [samples for _, samples in sorted(load_file(path).items())]
