"""The checks that listen to the clips: for another voice, and for a wrong text."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from tenuto.audio.activity import detect_activity
from tenuto.audio.measures import Measures
from tenuto.data.faults import Fault
from tenuto.data.manifest import Entry
from tenuto.data.other_voices import clips_of_other_voices
from tenuto.data.settings import DataSettings
from tenuto.data.transcripts import heard_audio, wrong_texts
from tenuto.errors import InputError
from tenuto.listening.speaker import open_speaker_model
from tenuto.listening.whisper import Whisper, is_installed
from tenuto.text.lexicon import read_lexicon

logger = logging.getLogger(__name__)

_MOST_MINUTES = 90
_CLIPS_SAMPLED, _LEAST_SPEECH = 6, 0.3


def heard_faults(
    entries: Sequence[Entry],
    measured: Mapping[int, Measures],
    language: str,
    settings: DataSettings,
) -> Iterator[tuple[int, Fault]]:
    """The keys are indices of `entries`."""
    if not measured or settings.listen is False:
        return
    if not settings.listen and (reason := _why_not(entries, measured)):
        logger.info("Voices and texts are not checked, since %s. data.listen=true does it.", reason)
        return
    model = open_speaker_model(settings.speaker_model, logging.INFO)
    yield from clips_of_other_voices(entries, measured, model)
    lexicon = read_lexicon(settings.lexicon, language)
    try:
        # On the CPU, so that every rank and every resume finds the same.
        whisper = Whisper(language, settings.whisper, "cpu", quick=True)
        yield from list(wrong_texts(entries, measured, whisper, language, lexicon))
    except InputError as error:
        if settings.listen or settings.whisper != DataSettings().whisper:
            raise
        level = logging.WARNING if is_installed() else logging.INFO
        logger.log(level, "The texts are not compared with their audio. %s", error)


def _why_not(entries: Sequence[Entry], measured: Mapping[int, Measures]) -> str | None:
    if sum(each.seconds for each in measured.values()) > 60 * _MOST_MINUTES:
        return f"there are over {_MOST_MINUTES} minutes of audio"
    sample = list(measured)[:: len(measured) // _CLIPS_SAMPLED + 1]
    clips = (heard_audio(entries[index], measured[index]) for index in sample)
    if all((detect_activity([clip]).speech > 0.5).mean() < _LEAST_SPEECH for clip in clips):
        return "the clips do not sound like speech"
    return None
