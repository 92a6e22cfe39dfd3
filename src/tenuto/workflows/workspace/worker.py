"""The process of a `Job`. It does one task, and keeps the job's folder told."""

import _thread
import logging
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tenuto
from tenuto.errors import TenutoError, TrainingInterruptedError, harmless, surviving
from tenuto.files import explaining_file_errors, read_json_object, write_json
from tenuto.terminal import activity
from tenuto.workflows.workspace.jobs import REQUEST, STATUS, STOP

logger = logging.getLogger("tenuto")

_SECONDS_BETWEEN_LOOKS = 0.3


def _train(**arguments: Any) -> dict[str, Any]:
    from tenuto.nn.cpu.allocator import reusing_freed_memory

    with reusing_freed_memory():
        return {"step": tenuto.train(**arguments).step}


def _prepare(uploads: str, **arguments: Any) -> dict[str, Any]:
    prepared = tenuto.prepare(**arguments)
    shutil.rmtree(uploads)
    return {"clips": prepared.clips, "minutes": prepared.minutes}


def _check(**arguments: Any) -> dict[str, Any]:
    from tenuto.workflows.workspace.reviewing import check_for_review

    return check_for_review(**arguments)


def _export(**arguments: Any) -> dict[str, Any]:
    from tenuto.workflows.workspace.downloads import pack_export

    return pack_export(**arguments)


_TASKS: dict[str, Callable[..., dict[str, Any]]] = {
    "train": _train,
    "prepare": _prepare,
    "check": _check,
    "export": _export,
}


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno == logging.WARNING) + harmless(super().format(record))


def _watch(folder: Path, ended: threading.Event) -> None:
    told, has_interrupted = None, False
    while not ended.wait(_SECONDS_BETWEEN_LOOKS):
        if not has_interrupted and (has_interrupted := (folder / STOP).exists()):
            _thread.interrupt_main()
        if (doing := activity()) != told:
            with surviving("The progress cannot be shown."):
                write_json(folder / STATUS, {"status": "running", "doing": (told := doing)})


def _outcome(folder: Path) -> dict[str, Any]:
    request, ended = read_json_object(folder / REQUEST), threading.Event()
    watcher = threading.Thread(target=_watch, args=(folder, ended))
    try:
        watcher.start()
        with explaining_file_errors():
            return {"status": "done", "result": _TASKS[request["task"]](**request["arguments"])}
    except (KeyboardInterrupt, TrainingInterruptedError):
        return {"status": "stopped"}
    except TenutoError as error:
        return {"status": "failed", "message": str(error)}
    except Exception as error:
        logger.exception("This is a bug in Tenuto.")
        # A library that is interrupted while it is imported raises errors of its own.
        status = "stopped" if (folder / STOP).exists() else "failed"
        return {"status": status, "message": harmless(f"{type(error).__name__}: {error}")}
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ended.set()
        watcher.join()


if __name__ == "__main__":
    # A process that was started in the background ignores this signal, and so do its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logger.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(_Lines())
    logger.setLevel(logging.INFO)
    write_json(Path(sys.argv[1]) / STATUS, _outcome(Path(sys.argv[1])))
