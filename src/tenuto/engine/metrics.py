"""The run's record of numbers and media: `metrics.jsonl`, TensorBoard and `samples`."""

import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import PIL.Image
import soundfile

from tenuto.engine.appending import AppendedFile
from tenuto.engine.board import Board
from tenuto.engine.media import Audio, Image
from tenuto.engine.progress import Progress
from tenuto.engine.stepping import PhaseResult

logger = logging.getLogger(__name__)


class MetricsLog:
    """On a full disk, lines wait in memory until there is room. Only sample files are lost."""

    def __init__(self, run: Path, saved: Mapping[str, Any] | None, step: int) -> None:
        """With `saved` state, whatever was logged after that checkpoint is taken back."""
        self._run = run
        path = run / "metrics.jsonl"
        kept = min(saved["bytes"], path.stat().st_size) if saved and path.exists() else 0
        self._lines = AppendedFile(path, kept)
        self._lines.write(saved["waiting"].encode() if saved else b"")
        self._values: dict[str, list[float]] = defaultdict(list, saved["values"] if saved else {})
        self._totals: dict[str, float] = defaultdict(float, saved["totals"] if saved else {})
        self._board = Board(run / "tensorboard", first_step=step + 1 if saved else 0)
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

    def add_step(self, results: Sequence[PhaseResult], totals: Mapping[str, float]) -> None:
        for result in results:
            if result.outcome == "updated":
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

    def write(self, kind: str, progress: Progress, values: Mapping[str, float | str]) -> None:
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
