"""The run's record of numbers and media: `metrics.jsonl`, TensorBoard and `samples`."""

import json
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import PIL.Image
import soundfile
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from tenuto.engine.recipe.media import Audio, Image
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.update.step import PhaseResult

logger = logging.getLogger(__name__)


class _AppendedFile:
    """Bytes wait in memory until a `flush` succeeds. What lies past `written` is cut off."""

    def __init__(self, path: Path, written: int = 0) -> None:
        self.path = path
        self.written = written
        self.waiting = bytearray()

    def write(self, content: bytes) -> None:
        self.waiting += content

    def flush(self) -> None:
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("ab") as file:
            # Also removes half a record that a failed write left.
            file.truncate(self.written)
            file.write(self.waiting)
        self.written += len(self.waiting)
        self.waiting = bytearray()


class _Board:
    """TensorBoard's events, written on the caller's thread so that a full disk can be handled."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard hides whatever earlier files hold from `first_step` on."""
        self._file = _AppendedFile(folder / f"events.out.tfevents.{time.time_ns()}")
        self._add(file_version="brain.Event:2")
        self._add(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalar(self, step: int, name: str, value: float) -> None:
        self._add(step=step, summary=summary.scalar(name, value))

    def add_media(self, step: int, name: str, item: Audio | Image) -> None:
        if isinstance(item, Audio):
            self._add(step=step, summary=summary.audio(name, item.array(), item.sample_rate))
        else:
            self._add(step=step, summary=summary.image(name, item.pixels(), dataformats="HWC"))

    def flush(self) -> None:
        self._file.flush()

    def _add(self, **fields: object) -> None:
        RecordWriter(self._file).write(Event(wall_time=time.time(), **fields).SerializeToString())


class MetricsLog:
    """On a full disk, lines wait in memory until there is room. Only sample files are lost.

    Of several ranks only the first `writes`, and the others' calls do nothing.
    """

    def __init__(self, run: Path, writes: bool) -> None:
        self._run, self._writes = run, writes
        self._values: dict[str, list[float]] = defaultdict(list)
        self._totals: dict[str, float] = defaultdict(float)

    def begin(self, saved: Mapping[str, Any] | None, step: int) -> None:
        """With `saved` state, whatever was logged after that checkpoint is taken back."""
        if not self._writes:
            return
        path = self._run / "metrics.jsonl"
        kept = min(saved["bytes"], path.stat().st_size) if saved and path.exists() else 0
        self._lines = _AppendedFile(path, kept)
        self._lines.write(saved["waiting"].encode() if saved else b"")
        self._values = defaultdict(list, saved["values"] if saved else {})
        self._totals = defaultdict(float, saved["totals"] if saved else {})
        self._board = _Board(self._run / "tensorboard", first_step=step + 1 if saved else 0)
        self._disk_was_full = False
        self._flush()

    def state_dict(self) -> dict[str, Any]:
        self._flush()
        return {
            "bytes": self._lines.written,
            "waiting": self._lines.waiting.decode(),
            "values": self._values,
            "totals": self._totals,
        }

    def add_step(
        self, progress: Progress, results: Sequence[PhaseResult], totals: Mapping[str, float]
    ) -> None:
        if not self._writes:
            return
        for result in results:
            if result.outcome == "skipped":
                details = {"phase": result.phase, "reason": result.reason}
                self.write("skip", progress, {**details, **result.metrics})
            elif result.outcome == "updated":
                for name, value in result.metrics.items():
                    self._values[f"{result.phase}/{name}"].append(value)
        for name, amount in totals.items():
            self._totals[name] += amount

    def write_training(self, progress: Progress) -> dict[str, float] | None:
        """Write the means and totals since the last training line, if a step was taken since."""
        if not self._totals:
            return None
        means = {name: sum(values) / len(values) for name, values in self._values.items()}
        self.write("train", progress, means | self._totals)
        self._values.clear()
        self._totals.clear()
        return means

    def write_validation(
        self, progress: Progress, values: Mapping[str, float], notes: Mapping[str, str]
    ) -> None:
        named = {f"validation/{name}": value for name, value in values.items()}
        self.write("evaluation", progress, {**named, **notes})

    def write(self, kind: str, progress: Progress, values: Mapping[str, float | str]) -> None:
        if not self._writes:
            return
        line: dict[str, Any] = {
            "step": progress.step,
            "stage": progress.stage,
            "epoch": progress.epoch,
            "kind": kind,
        }
        for name, value in values.items():
            # JSON has no NaN or infinity.
            line[name] = value if isinstance(value, str) or math.isfinite(value) else None
            if kind in ("train", "evaluation") and not isinstance(value, str):
                self._board.add_scalar(progress.step, name, float(value))
        self._lines.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self._flush()

    def write_media(self, step: int, media: Mapping[str, Audio | Image]) -> None:
        with self._surviving_a_full_disk():
            for name, item in media.items():
                self._board.add_media(step, name, item)
                folder = self._run / "samples" / f"step-{step}"
                folder.mkdir(parents=True, exist_ok=True)
                path = folder / re.sub(r"[^\w-]+", "-", name)
                if isinstance(item, Audio):
                    soundfile.write(path.with_suffix(".wav"), item.array(), item.sample_rate)
                else:
                    PIL.Image.fromarray(item.pixels()).save(path.with_suffix(".png"))
        self._flush()

    def _flush(self) -> None:
        with self._surviving_a_full_disk():
            self._lines.flush()
            self._board.flush()
            self._disk_was_full = False

    @contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, soundfile.SoundFileError) as error:
            if not self._disk_was_full:
                logger.warning(
                    "%s: metrics cannot be written (%s). Free some space.", self._run, error
                )
            self._disk_was_full = True
