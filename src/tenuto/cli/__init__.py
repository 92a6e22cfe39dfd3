"""The `tenuto` command."""

import io
import logging
import os
import sys
from contextlib import AbstractContextManager, nullcontext

from tenuto.cli import coqui as coqui  # Each adds its command to the app.
from tenuto.cli import studio as studio
from tenuto.cli.commands import app
from tenuto.cli.heartbeat import Heartbeat
from tenuto.errors import TenutoError, harmless


def _show(text: str, style: str | None = None) -> None:
    # Importing rich would take a quarter of the time of `--help`.
    from tenuto.terminal import console

    console.print(harmless(text), style=style)


class _ConsoleHandler(logging.Handler):
    """A message that `closes` the command waits until all else has been printed."""

    def __init__(self) -> None:
        super().__init__()
        self.closing: list[logging.LogRecord] = []
        self.heartbeat = Heartbeat(lambda line: _show(line, "dim"))

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "closes", False):
            self.closing.append(record)
        else:
            self.show(record)

    def show(self, record: logging.LogRecord) -> None:
        self.heartbeat.note_output()
        if record.levelno >= logging.WARNING:
            _show(f"Warning: {record.getMessage()}", style="yellow")
        else:
            _show(record.getMessage())


def _memory_tuning(command: str) -> AbstractContextManager[None]:
    """It changes the whole process, so the Python functions leave it to the command line."""
    if command not in ("train", "demo", "coqui", "say"):
        return nullcontext()
    from tenuto.nn.cpu.allocator import keeping_no_kernels, reusing_freed_memory

    return keeping_no_kernels() if command == "say" else reusing_freed_memory()


def main() -> None:
    # On Windows a pipe has a code page, which may lack the letters of a path.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("tenuto")
    logger.setLevel(logging.INFO)
    # Under torchrun, the first rank speaks for all.
    is_first = os.environ.get("RANK", "0") == "0"
    handler = _ConsoleHandler()
    logger.addHandler(handler if is_first else logging.NullHandler())
    logger.propagate = False
    command = "".join(sys.argv[1:2])
    # A Coqui script has the console to itself.
    if is_first and command != "coqui":
        handler.heartbeat.start()
    try:
        with _memory_tuning(command):
            app(prog_name="tenuto")
    except TenutoError as error:
        if is_first or not error.on_every_rank:
            _show(str(error), style="red")
        sys.exit(error.exit_code)
    finally:
        handler.heartbeat.stop()
        if handler.closing:
            sys.stdout.flush()
        for record in handler.closing:
            handler.show(record)
