"""What a run knows of one checkpoint's voice: from its metrics, or as `evaluate` stored it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from tenuto.engine.storage.checkpoint import MANIFEST
from tenuto.files import make_folder, read_bytes, read_json_object, write_json
from tenuto.quality.assessment import Assessment
from tenuto.quality.scores import Comparison, Scores, compare, credits
from tenuto.validation import validated

# The scores whose scale is that of the model that gave them.
BY_A_MODEL = ("likeness", "naturalness")

_FOLDER = "evaluations"
# Of metrics that do not name their judges.
_RETIRED = {"likeness": "Resemblyzer", "naturalness": "DNSMOS"}


@dataclass(frozen=True)
class Judgement:
    """`judges` names the model behind each score of `BY_A_MODEL`."""

    voice: Scores
    recordings: Scores | None
    judges: Mapping[str, str]

    @classmethod
    def in_line(cls, line: Mapping[str, Any]) -> Self:
        named = {name: line[key] for name in BY_A_MODEL if (key := f"judges/{name}") in line}
        voice, recordings = (Scores.among(line, f"validation/{k}") for k in ("", "recordings/"))
        return cls(voice, recordings, named or _RETIRED)

    @property
    def is_current(self) -> bool:
        return self.judges != _RETIRED

    @property
    def comparison(self) -> Comparison:
        """It leaves out the scores of retired judges, for which it has no limits."""
        return compare(self.voice if self.is_current else self.voice_beside({}), self.recordings)

    def voice_beside(self, judges: Mapping[str, str]) -> Scores:
        """Without the scores that cannot be compared with those of `judges`."""
        others = (name for name in BY_A_MODEL if self.judges.get(name) != judges.get(name))
        return replace(self.voice, **dict.fromkeys(others))

    @property
    def credits(self) -> str:
        return credits(self.judges)


class _Stored(BaseModel):
    format: int = Field(le=1)
    checkpoint: str
    voice: Scores
    recordings: Scores | None
    judges: dict[str, str]


def store_evaluation(run: Path, step: int, assessment: Assessment) -> Path:
    path = make_folder(run / _FOLDER) / f"step-{step}.json"
    checkpoint = run / f"checkpoints/step-{step}"
    write_json(path, assessment.as_json() | {"checkpoint": _fingerprint(checkpoint)})
    return path


def stored_evaluation(run: Path, step: int) -> Judgement | None:
    path, checkpoint = run / _FOLDER / f"step-{step}.json", run / f"checkpoints/step-{step}"
    if not path.is_file() or not (checkpoint / MANIFEST).is_file():
        return None
    stored = validated(_Stored, read_json_object(path), path)
    # After a rollback, the same step has other weights.
    if stored.checkpoint != _fingerprint(checkpoint):
        return None
    return Judgement(stored.voice, stored.recordings, stored.judges)


def judgement_of(run: Path, step: int, during_training: Judgement | None) -> Judgement | None:
    """`evaluate` hears more sentences, so it counts, unless it lacked a judge that training had."""
    stored = stored_evaluation(run, step)
    if stored and during_training:
        has_as_much = stored.comparison.kept.keys() >= during_training.comparison.kept.keys()
        return stored if has_as_much else during_training
    return stored or during_training


def _fingerprint(checkpoint: Path) -> str:
    """The manifest holds the weights' checksum."""
    return hashlib.sha256(read_bytes(checkpoint / MANIFEST)).hexdigest()
