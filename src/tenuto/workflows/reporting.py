"""A run's report: writing it on request, and keeping it current during training."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from tenuto.audio.files import read_audio
from tenuto.data.corpus import Corpus
from tenuto.engine import Callback, PhaseResult, Trainer
from tenuto.errors import surviving
from tenuto.files import refusing, write_json
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.prosody import FAR_SEMITONES, pitch_of, semitones_apart
from tenuto.models.interface import Plan
from tenuto.quality.recordings import Recording, keep_recordings
from tenuto.quality.report.page import DATA_CHECK, write_report

logger = logging.getLogger(__name__)

_NOT_CURRENT = "report.html is not up to date:"
_RECORDINGS_KEPT = 12
_PROBLEMS_KEPT = 200
_SECONDS_BETWEEN_REPORTS = 60
_REPORTS_SHARE = 0.01
_LONGEST_SAMPLE_SECONDS = 600


def report(run: str | Path) -> Path:
    """Write `report.html` from what the run folder holds, and return its path."""
    fix = "Check the path and the free space, or copy the run elsewhere."
    with refusing(Path(run), "the report cannot be written", fix):
        return write_report(Path(run))


def recordings_of(plan: Plan) -> list[Recording]:
    """The shown clips, and some of the first speaker's: held out, as far as those go."""
    corpus, trained = plan.corpus, set(plan.corpus.training)
    ordered = dict.fromkeys([*corpus.validation, *corpus.training])
    own = [clip for clip in ordered if clip.speaker == corpus.clips[0].speaker]
    numbers = {clip: number for number, clip in enumerate(plan.shown, 1)}
    return [
        Recording(
            clip.text,
            clip.speaker,
            clip not in trained,
            clip.audio.read(),
            corpus.sample_rate,
            numbers.get(clip),
        )
        for clip in dict.fromkeys([*own[:_RECORDINGS_KEPT], *plan.shown])
    ]


class Reporter(Callback):
    """For the first rank. No fault in the report ends the run."""

    def __init__(self, run: Path, plan: Plan, recordings: Sequence[Recording]) -> None:
        self._run, self._plan, self._recordings = run, plan, recordings
        self._due_at = 0.0

    def on_run_start(self, trainer: Trainer) -> None:
        with surviving(_NOT_CURRENT):
            keep_recordings(self._run, self._recordings)
            write_json(self._run / DATA_CHECK, _data_check(self._plan.corpus))

    def on_evaluation_end(self, trainer: Trainer, metrics: Mapping[str, float]) -> None:
        if (
            trainer.progress.step == 0
            and self._plan.base_speaks
            and not self._plan.learns_any_pitch
        ):
            with surviving(_NOT_CURRENT):
                self._warn_of_a_far_base()

    def on_step_end(self, trainer: Trainer, results: Sequence[PhaseResult]) -> None:
        if time.monotonic() >= self._due_at:
            self._write()

    def on_run_end(self, trainer: Trainer) -> None:
        self._write()

    def _write(self) -> None:
        began = time.monotonic()
        with surviving(_NOT_CURRENT):
            write_report(self._run)
        wait = (time.monotonic() - began) / _REPORTS_SHARE
        self._due_at = time.monotonic() + max(wait, _SECONDS_BETWEEN_REPORTS)

    def _warn_of_a_far_base(self) -> None:
        files = sorted(self._run.glob("samples/step-0/speech-*.wav"))
        base = pitch_of([read_audio(file, SAMPLE_RATE, _LONGEST_SAMPLE_SECONDS) for file in files])
        data = pitch_of([each.utterance().samples for each in self._recordings if each.shown])
        if not base.median_hz or not data.median_hz:
            return
        if (apart := semitones_apart(base.median_hz, data.median_hz)) > FAR_SEMITONES:
            logger.warning(
                "The base speaks at %.0f Hz and the recordings at %.0f Hz, %.0f semitones apart. "
                "A nearer base gives a better voice sooner. Try --from auto.",
                base.median_hz,
                data.median_hz,
                apart,
            )


def _data_check(corpus: Corpus) -> dict[str, object]:
    ordered = sorted(corpus.problems, key=lambda problem: problem.severity)
    kinds = Counter((problem.severity, problem.kind) for problem in ordered)
    return {
        "format": 1,
        "clips": len(corpus.clips),
        "held_out": len(corpus.clips) - len(corpus.training),
        "minutes": sum(clip.audio.samples for clip in corpus.clips) / corpus.sample_rate / 60,
        "kinds": [[severity, kind, count] for (severity, kind), count in kinds.items()],
        "problems": list(map(asdict, ordered[:_PROBLEMS_KEPT])),
    }
