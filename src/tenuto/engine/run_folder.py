"""A run's folder: its lock, its log, its settings and its summary."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from tenuto.engine.progress import Progress
from tenuto.errors import InputError
from tenuto.files import make_folder, write_json, write_text

_LOCK = ".lock"


class RunFolder:
    """While it is open, this process alone may train here, and `train.log` gets every message.

    It can be opened again inside its own block, so that set-up and training share one log.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.yaml"
        self._depth = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._depth == 0:
            self._open()
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._cleanup.close()

    def _open(self) -> None:
        make_folder(self.path)
        present = {path.name for path in self.path.iterdir()}
        if present & {"config.yaml", "summary.json", "metrics.jsonl", "samples"} and not (
            present & {_LOCK, "checkpoints", "train.log"}
        ):
            raise InputError(
                f"{self.path}: not a run, but it has files that a run would overwrite. "
                "Choose a new folder."
            )
        try:
            self._cleanup.enter_context(FileLock(self.path / _LOCK, timeout=0))
        except Timeout as error:
            raise InputError(
                f"{self.path}: another process is training here. Stop it, or choose a new folder."
            ) from error
        handler = logging.FileHandler(self.path / "train.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("tenuto")
        self._cleanup.callback(handler.close)
        self._cleanup.callback(logger.removeHandler, handler)
        self._cleanup.callback(logger.setLevel, logger.level)
        logger.addHandler(handler)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))

    def write_config(self, settings: Mapping[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))

    def write_summary(self, status: str, progress: Progress, stop_reason: str | None) -> None:
        best = None
        if progress.best_metric and progress.best_step is not None:
            best = {
                "metric": progress.best_metric[0],
                "value": progress.best_value,
                "checkpoint": f"checkpoints/step-{progress.best_step}",
            }
        summary = {
            "status": status,
            "step": progress.step,
            "stage": progress.stage,
            "stop_reason": stop_reason,
            "updates": progress.updates,
            "skipped": sum(progress.skipped.values()),
            "rollbacks": 0,
            "seconds": round(progress.seconds, 1),
            "best": best,
        }
        write_json(self.path / "summary.json", summary)
