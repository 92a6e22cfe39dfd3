"""The run's record of numbers and media: `metrics.jsonl`, TensorBoard and `samples`."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import soundfile
from torch.utils.tensorboard import SummaryWriter

from tenuto.engine.media import Audio, Image
from tenuto.engine.progress import Progress
from tenuto.engine.update import PhaseResult


class MetricsLog:
    def __init__(self, run: Path, saved: Mapping[str, Any] | None, step: int) -> None:
        """With `saved` state, whatever was logged after that checkpoint is taken back."""
        self._run = run
        self._file = (run / "metrics.jsonl").open("ab")
        self._file.truncate(min(saved["bytes"], self._file.tell()) if saved else 0)
        self._file.seek(0, 2)
        self._board = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1 if saved else 0)
        self._values: dict[str, list[float]] = defaultdict(list, saved["values"] if saved else {})
        self._totals: dict[str, float] = defaultdict(float, saved["totals"] if saved else {})

    def state_dict(self) -> dict[str, Any]:
        self._board.flush()
        return {"bytes": self._file.tell(), "values": self._values, "totals": self._totals}

    def close(self) -> None:
        self._file.close()
        self._board.close()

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
            is_number = not isinstance(value, str)
            # JSON has no NaN or infinity.
            line[name] = None if is_number and not math.isfinite(float(value)) else value
            if is_number and kind != "skip":
                self._board.add_scalar(name, value, progress.step)
        self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def write_media(self, step: int, media: Mapping[str, Audio | Image]) -> None:
        for name, item in media.items():
            if isinstance(item, Image):
                self._board.add_image(name, item.pixels(), step, dataformats="HWC")
                continue
            self._board.add_audio(name, item.array(), step, item.sample_rate)
            folder = self._run / "samples" / f"step-{step}"
            folder.mkdir(parents=True, exist_ok=True)
            file_name = re.sub(r"[^\w-]+", "-", name) + ".wav"
            soundfile.write(folder / file_name, item.array(), item.sample_rate)
