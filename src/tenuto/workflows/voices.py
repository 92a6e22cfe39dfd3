"""Opening a voice."""

import logging
import re
from pathlib import Path

from tenuto.engine.storage.checkpoint import MANIFEST, Checkpoint, newest_weights
from tenuto.engine.storage.folder import best_step_of, steps_trained
from tenuto.errors import DamagedCheckpointError, InputError, NonFiniteWeightsError
from tenuto.files import explaining_file_errors
from tenuto.models import families, family
from tenuto.models.interface import Family, Source, Voice
from tenuto.terminal import doing

logger = logging.getLogger(__name__)

_SIBLINGS_TRIED = 50


@explaining_file_errors()
@doing("Opening the voice")
def open_voice(source: str | Path) -> tuple[Family, Voice]:
    if checkpoint := _own_checkpoint(Path(source)):
        if "model" not in checkpoint.metadata:
            raise InputError(f"{source}: a run of a recipe of your own, not a voice.")
        found = family(checkpoint.metadata["model"])
        logger.info("Using %s", checkpoint.path)
        own = found.open_checkpoint(checkpoint)
        own.stored_at = checkpoint.path
        return found, own
    named = Source(str(source))
    for candidate in families():
        try:
            if voice := candidate.open_foreign(named):
                return family(voice.model_name) if voice.model_name else candidate, voice
        except NonFiniteWeightsError as error:
            raise NonFiniteWeightsError(
                f"{error} {_healthy_sibling(candidate, Path(source))}"
            ) from error
    problem = "not a voice that Tenuto reads" if Path(source).exists() else "no such file or folder"
    raise InputError(
        f"{source}: {problem}. Give a run, a checkpoint, a model file of Piper, Coqui, "
        "StyleTTS 2, Kokoro or XTTS, or a name such as piper:en_US-ljspeech-medium."
    )


def _healthy_sibling(found: Family, spoiled: Path) -> str:
    """Name the latest file beside `spoiled` that loads, by the step in its name, then by age."""

    def lateness(path: Path) -> tuple[int, float]:
        return max(map(int, re.findall(r"[0-9]+", path.stem)), default=-1), path.stat().st_mtime

    siblings = [p for p in spoiled.parent.iterdir() if p.suffix == spoiled.suffix and p.is_file()]
    for path in sorted(siblings, key=lateness, reverse=True)[:_SIBLINGS_TRIED]:
        try:
            if path != spoiled and found.open_foreign(Source(str(path))):
                return f"The last healthy one beside it is {path}."
        except InputError as error:
            logger.info("%s", error)
    return "No healthy one lies beside it."


def _own_checkpoint(path: Path) -> Checkpoint | None:
    folder = path.parent if path.suffix == ".safetensors" else path
    if (folder / MANIFEST).is_file():
        return Checkpoint(folder)
    if not (path / "checkpoints").is_dir():
        return None
    if (best := best_step_of(path)) is not None:
        try:
            return Checkpoint(path / f"checkpoints/step-{best}").with_weights()
        except DamagedCheckpointError as error:
            logger.warning("The best checkpoint is lost, so the newest counts. %s", error)
    return newest_weights(path, steps_trained(path))


def run_of(source: Path) -> Path | None:
    """The run folder that `source` is, or that holds it as a checkpoint."""
    above = [path.parent for path in source.absolute().parents[:2] if path.name == "checkpoints"]
    return next((path for path in [*above, source] if (path / "checkpoints").is_dir()), None)


def place_of(voice: Voice) -> tuple[Path, int] | None:
    """The run and the step of a voice that was opened from a run's checkpoint."""
    if not voice.stored_at:
        return None
    path = voice.stored_at.absolute()
    step = path.name.removeprefix("step-")
    in_a_run = path.parent.name == "checkpoints" and (path.parents[1] / "summary.json").is_file()
    return (path.parents[1], int(step)) if in_a_run and step.isdecimal() else None


def load_voice(source: str | Path) -> Voice:
    """Open a run (its best or else newest checkpoint), a checkpoint, a file or a hub name."""
    return open_voice(source)[1]
