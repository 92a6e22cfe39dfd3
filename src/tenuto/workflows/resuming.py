"""What a run notes at each start, so that a resume can tell what the user has changed since."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from tenuto.data.changes import ResumedCorpus
from tenuto.data.corpus import Corpus
from tenuto.data.starting_clips import StartingClips
from tenuto.engine import Callback, Checkpoint, DataChange, Recipe, Trainer
from tenuto.engine.storage.folder import RunFolder
from tenuto.errors import DiskError, InputError, listed
from tenuto.files import read_json_object, write_text
from tenuto.models.interface import Plan, TrainingRequest
from tenuto.models.settings import BUDGET, dotted, layered, nested
from tenuto.validation import Frozen, validated
from tenuto.workflows.configuration import read_config

logger = logging.getLogger(__name__)

_FILE = "resume.json"


class _Start(Frozen):
    """`settings` are what Tenuto last wrote into config.yaml.

    `earlier` is the roster before the last change, for as long as a checkpoint may need it.
    """

    format: Literal[1] = 1
    settings: dict[str, Any]
    roster: StartingClips
    earlier: StartingClips | None = None


def resumed_request(
    data: Path, given: Mapping[str, Any], folder: RunFolder, checkpoint: Checkpoint
) -> TrainingRequest:
    """An edit of config.yaml counts as given, so it is applied or refused as `--set` is."""
    config = read_config(folder.config_file)
    if not (start := _read_start(folder.path)):
        return TrainingRequest(data, given, checkpoint=checkpoint, stored=config)
    before, now = dotted(start.settings), dotted(config)
    edits = {key: value for key, value in now.items() if key not in before or before[key] != value}
    if edits:
        logger.info("%s has been edited: %s", folder.config_file, listed(list(edits)))
    if edits.keys() & set(BUDGET):
        edits |= {key: now.get(key) for key in BUDGET}
    given = layered(nested(edits), given)
    is_behind = start.earlier and start.earlier.edition == checkpoint.data_edition
    roster = start.earlier if is_behind else start.roster
    return TrainingRequest(data, given, None, checkpoint, start.settings, roster)


def with_its_data(recipe: Recipe, corpus: Corpus) -> Recipe:
    """So that the engine knows of a change."""
    if not isinstance(corpus, ResumedCorpus):
        return recipe
    found = corpus.changes
    change = DataChange(found.share, found.withdraws, str(found)) if found else None
    return replace(recipe, data_edition=corpus.roster.edition, data_change=change)


def _read_start(run: Path) -> _Start | None:
    if not (path := run / _FILE).exists():
        return None
    try:
        return validated(_Start, read_json_object(path), path)
    except InputError as error:
        raise InputError(
            f"{path}: damaged, or written by a later Tenuto. Delete it: it only serves to notice "
            "changed settings and clips."
        ) from error


class StartNote(Callback):
    """For the first rank. `before` are the clips of the run's checkpoint, if it has noted them."""

    def __init__(self, run: Path, plan: Plan, before: StartingClips | None) -> None:
        self._path, corpus = run / _FILE, plan.corpus
        roster = corpus.roster if isinstance(corpus, ResumedCorpus) else StartingClips.of(corpus)
        self._start = _Start(
            settings=plan.settings.model_dump(mode="json"),
            roster=roster,
            earlier=before if before and before.edition != roster.edition else None,
        )

    def on_run_start(self, trainer: Trainer) -> None:
        try:
            write_text(self._path, json.dumps(self._start.model_dump()) + "\n")
        except OSError as error:
            raise DiskError(f"{self._path}: {error.strerror}. Free some space.") from error
