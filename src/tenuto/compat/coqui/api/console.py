"""Coqui's console log. Its markers are kept, since people's tools search for them."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from tenuto.compat.coqui.api.distributed import get_rank, rank_zero_only

logger = logging.getLogger("trainer")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return (" [!] " if record.levelno >= logging.WARNING else "") + super().format(record)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Where Coqui's own package is imported too, its handler already prints.
        is_printed = any(type(each) is logging.StreamHandler for each in logger.handlers)
        if not is_printed and (get_rank() == 0 or record.levelno >= logging.ERROR):
            print(_Formatter().format(record), file=sys.stderr, flush=True)


class _RunFile(logging.Handler):
    """Opens its file for each message, so that a Trainer needs no closing."""

    path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.path is None:
            return
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_Formatter().format(record) + "\n")
        except OSError as error:
            path, self.path = self.path, None
            logger.warning("%s: this log ends here (%s).", path, error.strerror)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.handle(record)


_run_file = _RunFile()
logger.addHandler(_Console())
logger.addHandler(_run_file)
logger.setLevel(logging.INFO)
logger.propagate = False


def log_to(path: Path | None) -> None:
    _run_file.path = path


@contextmanager
def showing_engine_warnings() -> Iterator[None]:
    relay, engine = _Relay(logging.WARNING), logging.getLogger("tenuto")
    engine.addHandler(relay)
    try:
        yield
    finally:
        engine.removeHandler(relay)


def _rows(values: Mapping[str, object], notes: Mapping[str, object] | None = None) -> str:
    notes = notes or {}
    return "".join(
        f"\n     | > {name}: {value}" + (f"  ({notes[name]})" if name in notes else "")
        for name, value in values.items()
    )


def _beside_means(values: Mapping[str, float], means: Mapping[str, float]) -> str:
    return _rows(values, {name.removeprefix("avg_"): mean for name, mean in means.items()})


class ConsoleLogger:
    def __init__(self) -> None:
        self._previous_epoch: dict[str, float] = {}

    @staticmethod
    @rank_zero_only
    def log_with_flush(msg: str) -> None:
        logger.info("%s", msg)

    @staticmethod
    def get_time() -> str:
        return datetime.now().isoformat(" ", "seconds")

    def print_epoch_start(self, epoch: int, max_epoch: int, output_path: object = None) -> None:
        place = "" if output_path is None else f"\n --> {output_path}"
        self.log_with_flush(f"\n > EPOCH: {epoch}/{max_epoch - 1}{place}")

    def print_train_start(self) -> None:
        self.log_with_flush(f"\n > TRAINING ({self.get_time()})")

    def print_train_step(
        self,
        batch_steps: int,
        step: int,
        global_step: int,
        loss_dict: Mapping[str, float],
        avg_loss_dict: Mapping[str, float],
    ) -> None:
        place = f"STEP: {step}/{batch_steps - 1} -- GLOBAL_STEP: {global_step}"
        rows = _beside_means(loss_dict, avg_loss_dict)
        self.log_with_flush(f"\n   --> TIME: {self.get_time()} -- {place}{rows}")

    def print_train_epoch_end(
        self, global_step: int, epoch: int, epoch_time: float, print_dict: Mapping[str, object]
    ) -> None:
        place = f"EPOCH TIME: {epoch_time:.2f} sec -- GLOBAL_STEP: {global_step}"
        self.log_with_flush(f"\n   --> TRAIN PERFORMANCE -- {place}{_rows(print_dict)}")

    def print_eval_start(self) -> None:
        self.log_with_flush("\n > EVALUATION")

    def print_eval_step(
        self, step: int, loss_dict: Mapping[str, float], avg_loss_dict: Mapping[str, float]
    ) -> None:
        self.log_with_flush(f"\n   --> STEP: {step}{_beside_means(loss_dict, avg_loss_dict)}")

    def print_epoch_end(self, epoch: int, avg_loss_dict: Mapping[str, float]) -> None:
        changes = {
            name: f"{value - self._previous_epoch.get(name, value):+}"
            for name, value in avg_loss_dict.items()
        }
        self._previous_epoch = dict(avg_loss_dict)
        self.log_with_flush(f"\n  --> EVAL PERFORMANCE{_rows(avg_loss_dict, changes)}\n")
