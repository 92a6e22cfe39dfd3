"""The licence of a Kokoro model, from its weights or its model card."""

import logging
import re
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import read_text
from tenuto.models.styletts2 import kokoro_hub
from tenuto.models.styletts2.convert import kokoro_import
from tenuto.weights.hub import download_once
from tenuto.weights.licences import Licence, freedom_of

logger = logging.getLogger(__name__)

_CARD = "README.md"
_HEADER = re.compile(r"\A\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_TERMS = re.compile(r"^license:[\s\"'\[-]*([\w.-]+)", re.MULTILINE)


def of_repository(repository: str) -> Licence | None:
    page = f"huggingface.co/{repository}"
    if repository in kokoro_hub.PUBLISHED:
        return _licence(repository, "Apache-2.0", page)
    try:
        card = download_once(repository, _CARD, fix="So its licence is unknown.")
        return _on_card(card, repository, page)
    except InputError as error:
        logger.warning("%s", error)
        return None


def of_file(path: Path) -> Licence | None:
    """None for a file that is not Kokoro's, or one that nothing is stated for."""
    try:
        tensors = kokoro_import.tensors_in(path)
    except InputError:
        return None  # Whoever opens the file says what is wrong with it.
    if not tensors:
        return None
    if kokoro_import.are_stock_weights(tensors):
        return of_repository("hexgrad/Kokoro-82M")
    card = (path.parent.parent if path.parent.name == "onnx" else path.parent) / _CARD
    return _on_card(card, path.name, f"the {_CARD} beside it") if card.is_file() else None


def _on_card(card: Path, base: str, stated_at: str) -> Licence | None:
    header = _HEADER.match(read_text(card))
    found = _TERMS.search(header[1]) if header else None
    return _licence(base, found[1], stated_at) if found else None


def _licence(base: str, terms: str, stated_at: str) -> Licence:
    return Licence(base=base, terms=terms, freedom=freedom_of(terms), stated_at=stated_at)
