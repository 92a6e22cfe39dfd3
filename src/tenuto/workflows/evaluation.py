"""Judging a voice, beside the recordings that it should sound like."""

import logging
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tenuto.caching import digest
from tenuto.data.cache import as_trained_on
from tenuto.data.manifest import read_listing, readable
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError, listed
from tenuto.files import explaining_file_errors
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.speaker import AUTO
from tenuto.models.interface import Voice
from tenuto.models.settings import nested
from tenuto.quality.assessment import Assessment, store_assessment
from tenuto.quality.judge import Judge
from tenuto.quality.recordings import Recording, kept_recordings
from tenuto.quality.report.page import write_report
from tenuto.quality.texts import SHORT_PHRASES
from tenuto.terminal import doing, with_progress
from tenuto.text.encodings import read_any_text
from tenuto.text.languages import is_english
from tenuto.validation import Frozen, validated
from tenuto.workflows.trial import spoken, texts_to_judge
from tenuto.workflows.voices import load_voice, place_of, run_of

logger = logging.getLogger(__name__)

MOST_SENTENCES, LONGEST_SENTENCE = 1000, 400
_MOST_RECORDINGS = 20


class _Settings(Frozen):
    whisper: str = "base"
    speaker_model: str = AUTO
    device: str = "auto"
    data: DataSettings = DataSettings()


@explaining_file_errors()
def evaluate(
    voice: str | Path | Voice,
    data: str | Path | None = None,
    *,
    speaker: str | None = None,
    reference: str | Path | None = None,
    language: str | None = None,
    sentences: str | Path | Sequence[str] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Assessment:
    """Have `voice` speak, and measure that beside recordings from `data`, or those its run kept.

    `sentences` is a list, or a file with one a line. `settings` takes `whisper`, `speaker_model`,
    `device`, and the `data` settings that say how to read a manifest. A run keeps the result for
    its report, unless `speaker`, `reference` or `language` makes the voice another.
    """
    chosen = validated(_Settings, nested(settings or {}), "Settings")
    loaded = voice if isinstance(voice, Voice) else load_voice(voice)
    is_as_trained = not isinstance(voice, Voice) and not (speaker or reference or language)
    if "device" in chosen.model_fields_set:
        loaded.device = chosen.device
    tongue = language or loaded.language
    if data is not None:
        recordings = _read_recordings(Path(data), chosen.data, tongue, speaker)
    elif "data" in chosen.model_fields_set:
        raise InputError("data: these settings say how to read a dataset. Add --data.")
    else:
        run = None if isinstance(voice, Voice) else run_of(Path(voice))
        kept = kept_recordings(run) if run else []
        wanted = speaker if speaker is not None or not kept else kept[0].speaker
        recordings = [each for each in kept if each.speaker == wanted]
    if speaker is None and reference is None and recordings:
        speaker = recordings[0].speaker if recordings[0].speaker in loaded.speakers else None
    texts = texts_to_judge(tongue, recordings) if sentences is None else _read(sentences, tongue)
    if not texts:
        raise InputError(f"There is no text in {tongue} to speak. Give --sentences or --data.")

    audio = None if reference is None else Path(reference)
    how: dict[str, Any] = {"speaker": speaker, "reference": audio, "language": language}
    # Short phrases come first, so that they and not the timed sentences pay for warming up.
    english = is_english(tongue)
    phrases = list(spoken(loaded, SHORT_PHRASES if english else (), seed=seed, **how))
    began = time.monotonic()
    speech = list(spoken(loaded, with_progress(texts, len(texts), "Speaking"), seed=seed, **how))
    seconds = time.monotonic() - began

    with doing("Loading the models that judge the voice"):
        judge = Judge(tongue, chosen.whisper, chosen.device, chosen.speaker_model)
    heard = [each.utterance() for each in recordings]
    if judge.whisper is None and "whisper" in chosen.model_fields_set:
        raise InputError(judge.missing["cer"])
    of_recordings = None
    if heard:
        with doing("Measuring the recordings"):
            of_recordings = judge.meet(heard)
    else:
        judge.missing.setdefault("likeness", "It needs the speaker's recordings. Give --data.")
    with doing("Listening to what the voice said"):
        scores, misheard = judge.score(speech)
        wrong_phrases = judge.misheard_phrases(phrases)
    assessment = Assessment(
        voice=scores,
        recordings=of_recordings,
        sentences=len(speech),
        recordings_used=len(heard),
        short_phrases=1 - len(wrong_phrases) / len(phrases) if phrases and judge.whisper else None,
        real_time_factor=seconds * SAMPLE_RATE / max(sum(len(u.samples) for u in speech), 1),
        misheard=[*wrong_phrases, *misheard],
        missing=judge.missing,
        judges={name: each for name, each in judge.names.items() if name not in judge.missing},
    )
    if is_as_trained and (place := place_of(loaded)):
        _keep(*place, assessment)
    return assessment


def _keep(run: Path, step: int, assessment: Assessment) -> None:
    """A run that cannot be written to is still evaluated."""
    try:
        logger.info("Stored in %s", store_assessment(run, step, assessment))
        write_report(run)
    except (InputError, OSError) as error:
        logger.warning("The run's report lacks this result: %s", error)


def _read(sentences: str | Path | Sequence[str], language: str) -> list[str]:
    source, lines = "sentences", sentences
    if isinstance(lines, str | Path):
        source, lines = str(lines), read_any_text(Path(lines), None, language).split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > LONGEST_SENTENCE:
            raise InputError(
                f"{source}:{number}: over {LONGEST_SENTENCE} characters. Give a sentence a line."
            )
    texts = [line.strip() for line in lines if line.strip()]
    if not 0 < len(texts) <= MOST_SENTENCES:
        raise InputError(f"{source}: has {len(texts)} sentences. Give 1 to {MOST_SENTENCES}.")
    return texts


def _read_recordings(
    data: Path, settings: DataSettings, language: str, speaker: str | None
) -> list[Recording]:
    """One speaker's, in the order in which a run holds clips out."""
    listing = read_listing(data, settings, language)
    names = list(dict.fromkeys(entry.speaker for entry in listing.entries))
    if len(names) > 1 and speaker is not None and speaker not in names:
        choice = listed([str(name) for name in names], 20)
        raise InputError(f"speaker: {data} has no {speaker!r}. Choose from: {choice}.")
    if listing.unread:
        logger.warning("%d rows cannot be read; `tenuto check` names them.", len(listing.unread))
    wanted = speaker if speaker in names and speaker is not None else next(iter(names), None)
    entries = [each for each in listing.entries[listing.first_held_out :] if each.speaker == wanted]
    entries.sort(key=lambda entry: digest(entry.name))
    read = islice(readable(entries, min(settings.max_seconds, 30)), _MOST_RECORDINGS)
    sounds = ((entry, as_trained_on(sound, settings.denoise)) for entry, sound in read)
    recordings = [
        Recording(entry.text or entry.spoken, wanted, True, sound.mono, sound.sample_rate)
        for entry, sound in sounds
    ]
    if not recordings:
        raise InputError(f"{data}: no recording can be used. `tenuto check` says why.")
    return recordings
