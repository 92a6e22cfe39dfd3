"""TensorBoard's event file, written on the caller's thread so that a full disk can be handled."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from tenuto.engine.appending import AppendedFile
from tenuto.engine.media import Audio, Image


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard hides whatever earlier files hold from `first_step` on."""
        self._file = AppendedFile(folder / f"events.out.tfevents.{time.time_ns()}")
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
