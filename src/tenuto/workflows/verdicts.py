"""Telling the user how a run's voice turned out."""

import logging

from tenuto.models.interface import Voice
from tenuto.quality.report.history import read_history
from tenuto.quality.scores import Scores, compare

logger = logging.getLogger(__name__)


def repeat_a_bad_verdict(voice: Voice) -> None:
    if not (checkpoint := voice.stored_at) or checkpoint.parent.name != "checkpoints":
        return
    for step, line in read_history(checkpoint.parents[1] / "metrics.jsonl").judged.items():
        found = compare(*(Scores.among(line, f"validation/{k}") for k in ("", "recordings/")))
        if checkpoint.name == f"step-{step}" and found.flaws:
            logger.warning("The voice %s. %s", "; ".join(found.flaws), found.advice)
