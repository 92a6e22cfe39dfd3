"""A run's folder: its lock, its log, its settings and its summary."""

import logging
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from tenuto.engine.runtime.progress import Progress
from tenuto.engine.storage.checkpoint import MANIFEST, Checkpoint, to_resume
from tenuto.engine.storage.store import CheckpointStore
from tenuto.errors import DiskError, InputError, harmless
from tenuto.files import make_folder, read_json_object, write_json, write_text
from tenuto.ownership import is_vacant, refuse_to_replace

_LOCK = ".lock"
# What a run replaces or removes. It only adds to train.log and tensorboard.
_WRITTEN = (
    *("config.yaml", "summary.json", "metrics.jsonl", "data_check.json", "report.html"),
    *("checkpoints", "abandoned", "samples", "recordings", "evaluations", "resume.json"),
)


def best_step_of(run: Path) -> int | None:
    """The step of the best checkpoint, if the run's summary names one."""
    if not (path := run / "summary.json").is_file() or not (
        best := read_json_object(path).get("best")
    ):
        return None
    named = best.get("checkpoint") if isinstance(best, dict) else None
    if not (found := re.fullmatch(r"checkpoints/step-(\d+)", str(named))):
        raise InputError(f"{path}: `best` names no checkpoint. Correct it, or set it to null.")
    return int(found[1])


def steps_trained(run: Path) -> int:
    """By the run's summary. 0 if it has none."""
    path = run / "summary.json"
    step = read_json_object(path).get("step") if path.is_file() else None
    return step if isinstance(step, int) else 0


def _is_a_run(folder: Path) -> bool:
    """By what files hold: other trainers use the same names, and a failed start leaves some."""

    def has(path: Path, *keys: str) -> bool:
        try:
            return read_json_object(path).keys() >= set(keys)
        except InputError:
            return False

    manifests = folder.glob(f"checkpoints/step-*/{MANIFEST}")
    return has(folder / "summary.json", "stop_reason", "updates", "rollbacks") or any(
        has(path, "own_sha256", "finished_stages") for path in manifests
    )


class _LogFile(logging.FileHandler):
    """A full disk is reported once by the run, not with a traceback for every line."""

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class RunFolder:
    """While it is open, this process alone may train here, and `train.log` gets every message.

    It can be opened again inside its own block, so that set-up and training share one log. Of
    several ranks only the first `writes`.
    """

    def __init__(self, path: Path | str, writes: bool = True) -> None:
        self.path = Path(path)
        self._writes = writes
        self.config_file = self.path / "config.yaml"
        self._depth = 0
        self._log: logging.Handler | None = None
        self._cleanup = ExitStack()
        self._found: Checkpoint | None = None
        self._status = ""

    def __enter__(self) -> Self:
        if self._depth == 0 and self._writes:
            self._open()
        self._depth += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            if error is not None and self._log:
                # Straight to the file: whoever catches the error shows it on the console.
                details = (type(error), error, error.__traceback__)
                fields = {"msg": "The run stopped", "levelname": "ERROR", "exc_info": details}
                self._log.handle(logging.makeLogRecord(fields))
            self._cleanup.close()

    def _open(self) -> None:
        make_folder(self.path)
        if not _is_a_run(self.path):
            taken = [name for name in _WRITTEN if not is_vacant(self.path / name)]
            refuse_to_replace(self.path, taken, "not a run", "Choose a new folder.")
        try:
            self._cleanup.enter_context(FileLock(self.path / _LOCK, timeout=0))
        except Timeout as error:
            raise InputError(
                f"{self.path}: another process is training here. Stop it, or choose a new folder."
            ) from error
        self._log = handler = _LogFile(self.path / "train.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("tenuto")
        self._cleanup.callback(handler.close)
        self._cleanup.callback(logger.removeHandler, handler)
        self._cleanup.callback(logger.setLevel, logger.level)
        logger.addHandler(handler)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        # Before anything looks for checkpoints: this finishes a save that a death cut short.
        self.checkpoints = CheckpointStore(self.path)

    def checkpoint_to_resume(self, *, take: bool = False) -> Checkpoint | None:
        """The newest intact one. It is verified once, however often set-up asks, until taken."""
        found = self._found or to_resume(self.path)
        self._found = None if take else found
        return found

    def write_config(self, settings: Mapping[str, Any]) -> None:
        if not self._writes:
            return
        if not (self.path / "summary.json").exists():
            # This shows the folder to be a run, so it comes before all else.
            self.write_summary("running", Progress(), None)
        try:
            write_text(
                self.config_file, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
            )
        except OSError as error:
            raise DiskError(f"{self.config_file}: {error.strerror}. Free some space.") from error

    def refresh_summary(self, progress: Progress) -> None:
        """That of a run which has ended stays as it is."""
        if self._status == "running":
            self.write_summary("running", progress, None)

    def write_summary(self, status: str, progress: Progress, stop_reason: str | None) -> None:
        if not self._writes:
            return
        self._status = status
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
            "rollbacks": len(progress.recovery.rollbacks),
            "recoveries": progress.recovery.rollbacks,
            "set_aside": progress.recovery.set_aside,
            "never_updated": [name for name, updates in progress.updates.items() if not updates],
            "seconds": round(progress.seconds, 1),
            "best": best,
        }
        try:
            write_json(self.path / "summary.json", summary)
        except OSError as error:
            logging.getLogger(__name__).warning(
                "%s: no summary was written (%s).", self.path, error
            )
