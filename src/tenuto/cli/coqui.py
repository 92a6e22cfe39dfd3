"""The arguments of `tenuto coqui`."""

import logging
import traceback
from typing import Annotated

from typer import Argument, Option

from tenuto.cli.commands import app
from tenuto.compat import run_coqui
from tenuto.errors import TenutoError


# Whatever follows the script's name belongs to the script, `--help` included.
@app.command(context_settings={"allow_interspersed_args": False})
def coqui(
    script: Annotated[str, Argument(help="A script written for Coqui's trainer package.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[ARGS]...", help="Its own.")] = None,
    module: Annotated[
        bool, Option("-m", help="SCRIPT is a module, such as TTS.bin.train_tts.")
    ] = False,
    devices: Annotated[int, Option(help="GPUs, or processes on a CPU.")] = 1,
    api: Annotated[
        str | None, Option(help="0.0.36 or 0.4, where the model's hooks do not tell.")
    ] = None,
) -> None:
    """Run a Coqui Trainer script, unchanged, on Tenuto's engine."""
    # The console is Coqui's log, which also carries the engine's warnings.
    logging.getLogger("tenuto").handlers = [logging.NullHandler()]
    try:
        run_coqui(script, arguments or (), module=module, devices=devices, api=api)
    except TenutoError:
        raise
    except Exception as error:
        # Typer would reduce some of a script's errors, such as EOFError, to "Aborted!".
        traceback.print_exc()
        raise SystemExit(1) from error
