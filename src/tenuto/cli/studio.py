"""The arguments of `tenuto studio`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tenuto.cli.commands import app


class _NewWarnings(logging.Filter):
    """The page reads a dataset again and again, and each time the reader says the same."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[object] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.levelno == logging.WARNING and record.msg not in self._said
        self._said.add(record.msg)
        return is_new or record.levelno > logging.WARNING


@app.command()
def studio(
    folder: Annotated[
        Path, Argument(help="Where the datasets and runs are, or are to be.")
    ] = Path(),
    port: Annotated[int, Option(help="0 takes any free one.")] = 7870,
    host: Annotated[str, Option(help="Any other address needs the token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(help="Default: TENUTO_TOKEN, else a new one where it is needed.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
) -> None:
    """Record, review, train, listen and export, on a page in your browser."""
    from tenuto.web.studio import studio

    for handler in logging.getLogger("tenuto").handlers:
        handler.addFilter(_NewWarnings())
    studio(folder, port=port, host=host, token=token, browser=browser)
