"""The errors that Tenuto raises on purpose. Anything else is a bug."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tenuto.shell import command_line

logger = logging.getLogger(__name__)


class TenutoError(Exception):
    """An error whose message is meant for the user, with the command line's exit code."""

    exit_code = 1
    # Set where all ranks raise this error, so that only the first needs to report it.
    on_every_rank = False

    def __str__(self) -> str:
        return harmless(super().__str__())


class InputError(TenutoError):
    """A file, a setting or an argument is wrong. The message says where, and how to fix it."""

    exit_code = 2


class RecipeError(InputError):
    """A recipe breaks the engine's contract."""


class StaleGraphError(RecipeError):
    """A phase would backpropagate through weights that an earlier phase has changed."""


class DamagedCheckpointError(InputError):
    """A checkpoint's files do not match their checksums."""


class NonFiniteWeightsError(InputError):
    """A model file holds NaN or infinity."""


class NonFiniteSpeechError(InputError):
    """A voice's weights are finite, but what it makes of them is not."""


class NothingToSpeakError(InputError):
    """A text has no word."""

    def __init__(self) -> None:
        super().__init__("The text has nothing to speak. Give at least one word.")


class ExportError(TenutoError):
    """An exported file does not behave like the model it was made from."""


class TrainingFailedError(TenutoError):
    """Training gave up. The checkpoints saved so far are intact."""

    exit_code = 3


class DiskError(TrainingFailedError):
    """A checkpoint could not be written, usually because the disk is full."""


class RankLostError(TrainingFailedError):
    """Another process of the run died or cannot be reached."""


class TrainingInterruptedError(TenutoError):
    """A signal stopped training, after a checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


@contextmanager
def surviving(warning: str) -> Iterator[None]:
    """For work that is worth less than the run around it. A bug is logged with its traceback."""
    try:
        yield
    except Exception as error:
        is_expected = isinstance(error, InputError | OSError)
        logger.warning("%s %s", warning, error, exc_info=not is_expected)


def package_command(*arguments: str) -> str:
    """Installs into this very Python. Its environment may have no pip, but Tenuto brings uv."""
    return command_line(sys.executable, "-m", "uv", "pip", "install", *arguments)


def install_command(extra: str) -> str:
    """The installer takes the extra from the Tenuto that is installed.

    Without one, it would look for that name in a registry, where it is not ours.
    """
    from importlib.metadata import distributions

    if not any(distributions(name="tenuto")):
        return f'pip install ".[{extra}]" (in a clone of Tenuto)'
    return package_command(f"tenuto[{extra}]")


def reinstall_command(*packages: str) -> str:
    return package_command(*(f"--reinstall-package={name}" for name in packages), *packages)


def torch_command(build: str = "auto") -> str:
    """Replaces torch. "auto" goes by the driver alone, so a card before Turing needs "cu126"."""
    return package_command("--reinstall-package=torch", f"--torch-backend={build}", "torch")


def harmless(text: str) -> str:
    """`text`, with what a terminal would obey or cannot encode spelled out. Lines and tabs stay."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: repr(c[0])[1:-1], text)


def listed(items: Sequence[str], most: int = 10, separator: str = ", ") -> str:
    """Join the first `most` items for a message, and count the rest."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*map(harmless, items[:most]), *rest])
