"""Training a voice."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tenuto.engine import Callback, Progress, Trainer
from tenuto.engine.runtime import distributed, launching
from tenuto.engine.runtime.hardware import choose_device, warn_of_an_unused_card
from tenuto.engine.storage.folder import RunFolder
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors
from tenuto.models import family
from tenuto.models.interface import Family, TrainingRequest
from tenuto.models.settings import RunSettings, nested
from tenuto.nn.cpu.allocator import reusing_freed_memory
from tenuto.quality.verdict import announce_the_verdict
from tenuto.terminal import doing
from tenuto.workflows.base_choice import AUTO, ChosenBase, nearest_base
from tenuto.workflows.configuration import read_config
from tenuto.workflows.device_choice import with_apples_gpu_if_better
from tenuto.workflows.licensing import with_licence
from tenuto.workflows.ranking import CheckpointRanker, with_its_direction
from tenuto.workflows.reporting import Reporter, recordings_of
from tenuto.workflows.requests import first_plan, first_request, given_settings
from tenuto.workflows.resuming import StartNote, resumed_request, with_its_data

logger = logging.getLogger(__name__)


@explaining_file_errors()
def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | None = None,
    preset: str | None = None,
    base: str | Path | None = None,
    language: str | None = None,
    stages: Sequence[str] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    devices: int = 1,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    started_at: float | None = None,
) -> Progress:
    """Train on `data` in the run folder `out`, or resume the run that is there.

    `base="auto"` takes the nearest published voice.
    `settings` takes any setting by its dotted name, and overrides the `config` file.
    `started_at` is the `time.monotonic()` from which `minutes` counts, if not this call.
    """
    started_at = time.monotonic() if started_at is None else started_at
    launching.check_devices(devices)
    arguments = {
        "model": model,
        "preset": preset,
        "base": None if base is None else str(base),
        "language": language,
        "stages": stages,
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
    }
    given = given_settings(arguments, nested(settings or {}), config)
    _check_the_rate(given)
    with ExitStack() as stack:
        if devices > 1:
            _check_devices(devices, given, callbacks)
            work = partial(_train_as_a_rank, data=data, out=out, settings=given)
            stack.enter_context(launching.other_ranks(devices, work))
        ranks = distributed.join()
        with ranks.together("open"):
            folder = stack.enter_context(RunFolder(out, ranks.is_first))
        nearest = None
        if given.get("base") == AUTO:
            given["base"], nearest = _agree_on_a_base(Path(data), given, folder, ranks)
        warn_of_an_unused_card(str(given.get("device", "auto")))
        with ranks.together("set-up"), doing("Setting up the model and the data"):
            if ranks.size == 1 and not folder.checkpoint_to_resume():
                given = with_apples_gpu_if_better(
                    partial(first_plan, Path(data), nearest=nearest), given
                )
            chosen, asked = _request(Path(data), given, folder, nearest)
            plan = chosen.plan_training(replace(asked, given=with_its_direction(asked.given)))
            _log_the_stages(plan.settings)
            recordings = recordings_of(plan)
            ranking = CheckpointRanker(plan, recordings, nearest.speaker_model if nearest else None)
            ranking.check_settings(asked.given)
            recipe = with_its_data(ranking.added_to(plan.recipe), plan.corpus)
            if ranks.is_first:
                note = StartNote(folder.path, plan, asked.starting_clips)
                callbacks = [note, Reporter(folder.path, plan, recordings), *callbacks]
        recipe = with_licence(recipe, plan.settings.base, folder.path, ranks)
        progress = Trainer(recipe, plan.settings, folder, callbacks, started_at=started_at).fit()
        if ranks.is_first:
            taken = progress.step if progress.best_step is None else progress.best_step
            announce_the_verdict(folder.path, taken, Path(data))
        return progress


def _train_as_a_rank(data: str | Path, out: str | Path, settings: Mapping[str, Any]) -> None:
    """This process is Tenuto's own, so it tunes its allocator as the command line does."""
    with reusing_freed_memory():
        train(data, out, settings=settings)


def _log_the_stages(settings: RunSettings) -> None:
    batch = f"{settings.batch_size} x {settings.grad_accum_steps}"
    logger.info("Model %s: stages %s; batch %s", settings.model, ", ".join(settings.stages), batch)


def _check_the_rate(given: Mapping[str, Any]) -> None:
    """A rate that rises from 0 would pass the rehearsal, and wreck the voice later."""
    if isinstance(rate := given.get("learning_rate"), int | float) and rate >= 1:
        raise InputError(
            f"learning_rate: {rate:g} would move every weight by more than its own size at each "
            "step. Leave it out, or give a value such as 2e-4."
        )


def _check_devices(devices: int, given: Mapping[str, Any], callbacks: Sequence[Callback]) -> None:
    if callbacks:
        raise InputError("devices: callbacks cannot reach other processes. Start with torchrun.")
    if choose_device(str(given.get("device", "auto"))).type == "cuda":
        choose_device(f"cuda:{devices - 1}")


def _agree_on_a_base(
    data: Path, given: Mapping[str, Any], folder: RunFolder, ranks: distributed.Ranks
) -> tuple[str, ChosenBase | None]:
    """A run that has begun keeps its base, whatever has been published since."""
    base, nearest = AUTO, None
    with ranks.together("choosing a base"):
        if ranks.is_first and folder.checkpoint_to_resume():
            # A run from scratch has none, and is then refused for the changed setting.
            base = read_config(folder.config_file).get("base") or AUTO
        elif ranks.is_first:
            nearest = nearest_base(data, given)
            base = nearest.source
    return ranks.share("base", base)[0], nearest


def _request(
    data: Path, given: Mapping[str, Any], folder: RunFolder, nearest: ChosenBase | None
) -> tuple[Family, TrainingRequest]:
    if checkpoint := folder.checkpoint_to_resume():
        if "model" not in checkpoint.metadata:
            raise InputError(f"{folder.path}: holds a run of another recipe. Choose a new folder.")
        request = resumed_request(data, given, folder, checkpoint)
        return family(checkpoint.metadata["model"]), request
    return first_request(data, given, nearest)
