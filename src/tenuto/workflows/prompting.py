"""Giving a speaker something to read."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tenuto.data.coverage import RARE_BELOW
from tenuto.data.manifest import read_listing, readable
from tenuto.data.prompting.choosing import Reading, Sentence
from tenuto.data.prompting.kinds import kinds_in
from tenuto.data.prompting.passages import english_prompts, sentences_in
from tenuto.data.prompting.sufficiency import ENOUGH_MINUTES, FEWEST_OF_A_KIND
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors
from tenuto.models.settings import nested
from tenuto.terminal import with_progress
from tenuto.text.composition import bare
from tenuto.text.languages import is_english
from tenuto.text.splitting import sentences_of
from tenuto.validation import Frozen, validated

logger = logging.getLogger(__name__)

USUAL_MINUTES, MOST_MINUTES = 10, 600


class _Settings(Frozen):
    data: DataSettings = DataSettings()


@explaining_file_errors()
def prompts(
    data: str | Path | None = None,
    *,
    language: str | None = None,
    minutes: float | None = None,
    file: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[str]:
    """Sentences to record, the most useful first. They come from `file`, or are Tenuto's English.

    They take about `minutes` to read. Without that, they are what `data` lacks, or 10 minutes.
    `settings` takes the `data` settings that say how to read a manifest.
    """
    language, chosen = language or "en-us", validated(_Settings, nested(settings or {}), "Settings")
    if minutes is not None and not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"minutes: give a number above 0, and at most {MOST_MINUTES}.")
    if data is None and chosen.model_fields_set:
        raise InputError("data: these settings say how to read a dataset. Give one.")
    if file is None and not is_english(language):
        raise InputError(
            f"language: Tenuto has only English sentences. For {language}, give --file with any "
            "text in it, such as a book."
        )
    texts = english_prompts() if file is None else sentences_in(Path(file), language)
    read, seconds = ([], 0.0) if data is None else _recorded(Path(data), chosen.data, language)
    known = {bare(each.text) for each in read}
    new = [text for text in texts if bare(text) not in known]
    candidates = [Sentence.of(text, language) for text in with_progress(new, len(new), "Reading")]
    reading = Reading(read)
    if data is not None and minutes is None:
        found = list(_lacking(reading, candidates, 60 * ENOUGH_MINUTES - seconds))
    else:
        found = list(_lasting(reading, candidates, 60 * (minutes or USUAL_MINUTES)))
    _explain(found, reading, language, is_all=len(found) == len(candidates))
    return [each.text for each in found]


def _recorded(data: Path, settings: DataSettings, language: str) -> tuple[list[Sentence], float]:
    """The dataset's sentences, and its seconds."""
    listing = read_listing(data, settings, language)
    if listing.unread:
        logger.warning("%d rows cannot be read; `tenuto check` names them.", len(listing.unread))
    entries = with_progress(listing.entries, len(listing.entries), "Reading the dataset")
    sentences, seconds = [], 0.0
    for entry, sound in readable(entries, settings.max_seconds):
        seconds += len(sound.mono) / sound.sample_rate
        if entry.text:
            sentences += [Sentence.of(each, language) for each in sentences_of(entry.text)]
        else:
            sentences.append(Sentence.of(entry.phonemes or "", language, entry.spoken))
    return sentences, seconds


def _lasting(reading: Reading, candidates: list[Sentence], seconds: float) -> Iterator[Sentence]:
    for sentence in reading.continued(candidates):
        yield sentence
        if (seconds := seconds - sentence.seconds) <= 0:
            return


def _lacking(reading: Reading, candidates: list[Sentence], seconds: float) -> Iterator[Sentence]:
    """`seconds` of any sentences, and then only those with a rare sound or of a scarce kind."""

    def fills_a_gap(sentence: Sentence) -> bool:
        sounds = [unit for unit in sentence.units if len(unit) == 1]
        return any(reading.units[sound] < RARE_BELOW for sound in sounds) or any(
            reading.kinds[kind] < FEWEST_OF_A_KIND for kind in sentence.kinds
        )

    first = list(_lasting(reading, candidates, seconds)) if seconds > 0 else []
    yield from first
    taken = {each.text for each in first}
    left = [each for each in candidates if each.text not in taken]
    while left := list(filter(fills_a_gap, left)):
        yield (sentence := next(reading.continued(left)))
        left.remove(sentence)


def _explain(found: list[Sentence], reading: Reading, language: str, is_all: bool) -> None:
    if found:
        minutes = sum(each.seconds for each in found) / 60
        logger.info("%d sentences, or about %.1f minutes of speech", len(found), minutes)
    if is_all:
        logger.warning("There are no more new sentences. For more, give a longer text with --file.")
    elif not found:
        logger.info("The dataset lacks nothing that these sentences have. --minutes gives more.")
    if absent := [kind for kind in kinds_in(language) if not reading.kinds[kind]]:
        logger.warning("Among them are no %s. Record a few of your own.", " and no ".join(absent))
