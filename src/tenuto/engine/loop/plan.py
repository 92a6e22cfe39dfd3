"""What the rehearsal's findings mean for the run: refuse it, or say what it will do."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from tenuto.engine.loop.budget import Budget
from tenuto.engine.loop.rehearsal import Findings
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.storage.store import folder_bytes
from tenuto.errors import InputError
from tenuto.terminal import clock_time

logger = logging.getLogger(__name__)

_ROOM_FOR_LOGS = 50e6


def check_disk(run: Path, settings: TrainerSettings, checkpoint_bytes: int) -> None:
    # The latest ones and the best; and on the disk, the one being written too.
    kept = (settings.keep_checkpoints + 1) * checkpoint_bytes
    if kept > settings.checkpoints_gb * 1e9:
        raise InputError(
            f"checkpoints_gb: the latest and the best checkpoints take {kept / 1e9:.2g} GB. "
            "Raise it, or lower keep_checkpoints."
        )
    needed = kept + checkpoint_bytes + _ROOM_FOR_LOGS - folder_bytes(run / "checkpoints")
    needed = max(needed, checkpoint_bytes)
    if (free := shutil.disk_usage(run).free) < needed:
        raise InputError(
            f"{run}: the run needs {needed / 1e9:.2g} GB more, but the disk has {free / 1e9:.2g}. "
            "Free some space, lower keep_checkpoints, or choose another --out."
        )


def announce(
    recipe: Recipe, budget: Budget, progress: Progress, findings: Findings, batches_a_step: str
) -> float:
    """Log the plan, and return the second at which the run should end.

    Refuses a new run whose minutes end before its last stage begins.
    """
    at, lines = replace(progress), []
    for stage in recipe.stages_from(progress.stage):
        if stage.name != progress.stage or not progress.stage_entered:
            at.stage, at.stage_first_step, at.stage_first_second = stage.name, at.step, at.seconds
        if progress.step == 0 and budget.seconds is not None and at.seconds >= budget.seconds:
            raise InputError(
                f"minutes: stage {stage.name!r} would never be reached, since it cannot begin "
                f"before {at.seconds / 60:.2g} minutes have passed. Raise minutes."
            )
        pace = findings.step_seconds[stage.name]
        steps = budget.steps_left_in_stage(at, pace)
        at.step, at.seconds = at.step + steps, at.seconds + steps * pace
        most = findings.most_items[stage.name]
        lines.append(
            f"  {stage.name} ({', '.join(phase.name for phase in stage.phases)}): about {steps} "
            f"steps of {pace:.2g} s"
            + (f", in micro-batches of at most {most}" if most else "")
            + (f"; {stage.purpose}" if stage.purpose else "")
        )
    logger.info(
        "Plan, from a rehearsal on the largest batch:\n%s\n  %s\n  peak memory %.2g GB; "
        "a checkpoint %.2g GB; estimated time %s\n"
        "A loss is how wrong the model still is. Most of them should fall as it learns.",
        "\n".join(lines),
        f"batches of up to {findings.largest_batch} items; a step takes {batches_a_step}",
        findings.peak_bytes / 1e9,
        findings.checkpoint_bytes / 1e9,
        clock_time(at.seconds - progress.seconds),
    )
    return at.seconds
