"""A base's licence, on its way through runs and exports."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tenuto.engine import Checkpoint, Recipe
from tenuto.engine.runtime import distributed
from tenuto.errors import DamagedCheckpointError
from tenuto.models import families
from tenuto.terminal import with_progress
from tenuto.validation import validated
from tenuto.weights.licences import UNKNOWN, Freedom, Licence
from tenuto.workflows.configuration import read_config
from tenuto.workflows.voices import run_of

logger = logging.getLogger(__name__)

NOTICE_SUFFIX = ".licence.txt"

_KEY = "licence"
_CARDS_AT_ONCE = 4
_NO_BASE = Licence(
    base="none, trained from scratch",
    terms="none",
    freedom=Freedom.PUBLIC_DOMAIN,
    stated_at="nowhere",
)


def licence_of(source: str) -> Licence:
    """That of the published model behind a hub name, a file or a run, which is not opened."""
    runs_seen = []
    while True:
        path = Path(source)
        run = run_of(path)
        alone = path.parent if path.suffix == ".safetensors" else path
        if kept := _kept_in(_checkpoints_of(run) if run else [alone]):
            return kept
        if run is None or run.resolve() in runs_seen or not (run / "config.yaml").is_file():
            return _noted_beside(path) or _published(source) or _unknown(source)
        runs_seen.append(run.resolve())
        if (base := read_config(run / "config.yaml").get("base")) is None:
            return _NO_BASE
        source = str(base)


def licences_of(sources: Sequence[str]) -> list[Licence]:
    families()  # Imported now, since threads that import at once can deadlock.
    with ThreadPoolExecutor(_CARDS_AT_ONCE) as pool:
        return list(with_progress(pool.map(licence_of, sources), len(sources), "Reading licences"))


def announce(licence: Licence) -> None:
    if licence != _NO_BASE:
        level = logging.WARNING if licence.freedom >= Freedom.UNCLEAR else logging.INFO
        logger.log(level, "%s", licence)


def with_licence(recipe: Recipe, base: str | None, run: Path, ranks: distributed.Ranks) -> Recipe:
    """Tell the base's licence, and keep it in every checkpoint, since the base may not stay."""
    licence = _NO_BASE
    with ranks.together("reading the licence"):
        if ranks.is_first and base is not None:
            licence = _kept_in(_checkpoints_of(run)) or licence_of(base)
            announce(licence)
    agreed = ranks.share("licence", licence.model_dump(mode="json"))[0]
    return replace(recipe, metadata={**recipe.metadata, _KEY: agreed})


def _checkpoints_of(run: Path) -> list[Path]:
    """Without step 0, which may be left from a start on another base."""
    return [path for path in sorted(run.glob("checkpoints/step-*")) if path.name != "step-0"]


def _kept_in(folders: Iterable[Path]) -> Licence | None:
    for folder in folders:
        try:
            metadata = Checkpoint(folder).metadata
        except DamagedCheckpointError:
            continue  # Whoever loads it says so, and the others hold the same licence.
        if _KEY in metadata:
            kept = validated(Licence, metadata[_KEY], folder)
            # The hub may answer now, though it did not then.
            return (kept.terms.startswith(UNKNOWN) and _published(kept.base)) or kept
    return None


def _noted_beside(path: Path) -> Licence | None:
    """What an earlier export says of itself."""
    own = path.parent / (path.stem + NOTICE_SUFFIX)
    notices = list(path.glob(f"*{NOTICE_SUFFIX}")) if path.is_dir() else [own]
    return Licence.from_notice(notices[0]) if len(notices) == 1 else None


def _published(source: str) -> Licence | None:
    return next(filter(None, (each.licence_of(source) for each in families())), None)


def _unknown(source: str) -> Licence:
    kind, colon, name = source.partition(":")
    is_hub_name = colon and len(kind) > 1 and not Path(name).is_absolute()
    return Licence(base=source if is_hub_name else Path(source).absolute().name)
