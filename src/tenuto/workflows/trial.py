"""Having a voice speak the texts that it is judged on."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from tenuto.errors import InputError, NonFiniteSpeechError
from tenuto.listening import SAMPLE_RATE, speaker
from tenuto.models.interface import Plan, Voice
from tenuto.quality.judge import Judge, Utterance
from tenuto.quality.recordings import Recording
from tenuto.quality.scorecard import Scorecard
from tenuto.quality.scores import LABELS, Scores
from tenuto.quality.texts import unseen_sentences
from tenuto.terminal import doing
from tenuto.text.languages import is_english

logger = logging.getLogger(__name__)

_MOST_RECORDINGS, _FEWEST_RECORDINGS, _ENOUGH_SECONDS = 8, 4, 40
_LOADINGS = 3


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


class VoiceTrial:
    """The texts, recordings and judge that a run's voice is tried on, the same each time.

    `judge` and `target`, the recordings' scores, are there once it `is_ready`.
    """

    judge: Judge
    target: Scores

    def __init__(
        self, plan: Plan, recordings: Sequence[Recording], opened: speaker.SpeakerModel | None
    ) -> None:
        self._plan, self._speaker = plan, plan.corpus.clips[0].speaker
        own = [each for each in recordings if each.speaker == self._speaker][:_MOST_RECORDINGS]
        totals = accumulate(len(each.samples) / each.sample_rate for each in own)
        count = max(sum(total <= _ENOUGH_SECONDS for total in totals), _FEWEST_RECORDINGS)
        self.recordings = [each.utterance() for each in own[:count]]
        self.texts = texts_to_judge(plan.settings.language, own)[: plan.settings.quality.sentences]
        self._speaker_model = opened or plan.settings.quality.speaker_model
        self._loadings = 0

    def check(self) -> None:
        """Refuse a wrong `speaker_model` before the run, and not at its end."""
        if self._speaker_model != speaker.AUTO:
            self._speaker_model = speaker.open_speaker_model(self._speaker_model)

    @property
    def is_ready(self) -> bool:
        return self._loadings > 0

    def get_ready(self, *, try_again: bool) -> bool:
        """Returns whether it loaded. With `try_again`, a Whisper that failed gets a few chances."""
        lacks_whisper = self.is_ready and not self.judge.whisper and self._loadings < _LOADINGS
        if self.is_ready and not (try_again and lacks_whisper):
            return False
        settings, quality = self._plan.settings, self._plan.settings.quality
        with doing("Loading the models that judge the voice"):
            models = quality.whisper, settings.device, self._speaker_model
            judge = Judge(settings.language, *models, quick=True)
        with doing("Measuring the recordings, to compare the voice with"):
            self.target, self.judge = judge.meet(self.recordings), judge
        self._loadings += 1
        if self._loadings == 1 or judge.whisper:
            self._announce()
        return True

    def _announce(self) -> None:
        for name, reason in self.judge.missing.items():
            logger.warning("%s is not measured. %s", LABELS[name][0], reason)
        card = Scorecard(self.target, self.target, self.judge.names)
        traits = [LABELS[name][0].lower() for name in card.comparison.kept]
        traits += [] if self.judge.whisper else [f"validation {self._plan.main_loss}"]
        logger.info("Checkpoints are ranked by %s. %s", ", ".join(traits), card.credits)

    def speak(self, texts: Sequence[str]) -> Iterator[Utterance]:
        """With the weights that are being trained."""
        if self._plan.voice is None:
            raise InputError("stages: this run's last stage does not shape speech.")
        voice, settings = self._plan.voice(), self._plan.settings
        voice.device = settings.device
        name = self._speaker if self._speaker in voice.speakers else None
        return spoken(voice, texts, speaker=name, seed=settings.seed)

    def expected_seconds(self) -> float:
        """Of one judging, from one sentence and from what the recordings took."""
        began = time.monotonic()
        seconds = len(next(self.speak(self.texts)).samples) / SAMPLE_RATE
        return len(self.texts) * (time.monotonic() - began + seconds * self.judge.pace)
