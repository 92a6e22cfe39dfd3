"""Where a run stands in one sentence, and what to do next."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tenuto.quality.scores import Comparison

_FORMATS = {"vits": "piper", "styletts2": "styletts2", "xtts": "xtts"}


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "open", "bad"]
    headline: str
    next_step: str
    command: str | None = None


def verdict_on(
    run: Path, summary: Mapping[str, Any], model: object, judged: Comparison | None
) -> Verdict:
    """`judged` is of the checkpoint that `say` takes. `model` is None for a recipe of one's own."""
    status, step, folder = summary["status"], summary["step"], shlex.quote(str(run.absolute()))
    if status == "failed":
        return Verdict(
            "bad",
            f"Training gave up at step {step:,}.",
            f"{summary['stop_reason']} train.log has the details.",
        )
    if status == "interrupted":
        headline = f"Training was stopped at step {step:,}."
        return Verdict("open", headline, "Give the same command again to resume.")
    if status != "finished":
        return Verdict(
            "open",
            f"Training is under way, at step {step:,}.",
            "Reload this page for news. If the process has died, the same command resumes it.",
        )
    if idle := summary.get("never_updated"):
        return Verdict(
            "bad",
            f"Training finished, but {', '.join(idle)} never learned.",
            "See train.log for the reason.",
        )
    if model not in list(_FORMATS):
        return Verdict("good", f"Training finished at step {step:,}.", "Look over the curves.")
    if judged and judged.flaws:
        return Verdict("bad", f"The voice {'; '.join(judged.flaws)}.", str(judged.advice))
    if not judged or "cer" not in judged.kept:
        what = "judged" if not judged else "judged on its words"
        return Verdict(
            "open",
            f"Training finished, but the voice has not been {what}.",
            "Listen below, and measure it:",
            f"tenuto evaluate {folder}",
        )
    return Verdict(
        "good",
        "The voice is ready: it measures close to the recordings.",
        "Listen below, then export it:",
        f"tenuto export {folder} --format {_FORMATS[str(model)]} --out voices",
    )
