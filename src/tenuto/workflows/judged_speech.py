"""Having a voice speak the texts that it is judged on."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tenuto.errors import InputError, NonFiniteSpeechError
from tenuto.models.interface import Voice
from tenuto.quality.judge import Utterance
from tenuto.quality.recordings import Recording
from tenuto.quality.texts import unseen_sentences

logger = logging.getLogger(__name__)


def is_english(language: str) -> bool:
    return language.lower().replace("_", "-").partition("-")[0] == "en"


def texts_to_judge(language: str, recordings: Sequence[Recording]) -> list[str]:
    """Tenuto's sentences for English, else the recordings' texts: the held-out ones first."""
    if is_english(language):
        return unseen_sentences()
    ordered = sorted(recordings, key=lambda each: not each.held_out)
    return list(dict.fromkeys(each.text for each in ordered))


def spoken(
    voice: Voice,
    texts: Iterable[str],
    *,
    speaker: str | None,
    seed: int,
    reference: Path | None = None,
    language: str | None = None,
) -> Iterator[Utterance]:
    """A text that the voice cannot speak is named and left out, unless that is all of them."""
    refusals: list[tuple[str, InputError]] = []
    speaks = False
    for text in texts:
        try:
            speech = voice.say(
                text, speaker=speaker, reference=reference, language=language, seed=seed
            )
        except NonFiniteSpeechError:
            raise
        except InputError as error:
            refusals.append((text, error))
        else:
            speaks = True
            yield Utterance.of(text, speech.samples, speech.sample_rate)
    if refusals and not speaks:
        raise refusals[0][1]
    for text, reason in refusals:
        logger.warning("Not judged on %r: %s", text, reason)
