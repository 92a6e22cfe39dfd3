"""Results that are kept under `TENUTO_CACHE`, named by a digest of what they depend on."""

import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.files import refusing, replacing

logger = logging.getLogger(__name__)


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def is_stored(path: Path) -> bool:
    # A crash of the machine can leave an empty file. It is then made again.
    return path.exists() and path.stat().st_size > 0


def store_bytes(path: Path, content: bytes) -> None:
    fix = "Free some space, or set TENUTO_CACHE."
    with refusing(path, "cannot be written", fix), replacing(path) as scratch:
        scratch.write_bytes(content)


def store(path: Path, entry: dict[str, Any]) -> None:
    store_bytes(path, json.dumps(entry, ensure_ascii=False).encode())


def recall(path: Path) -> dict[str, Any] | None:
    """What `store` wrote, or None if that has to be made again."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else None
    except ValueError:
        logger.info("%s is damaged, so it is made again", path)
        return None


def remembered(path: Path, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The entry at `path`, or else `make()`, which is stored there if the disk allows."""
    if (entry := recall(path)) is None:
        entry = make()
        try:
            store(path, entry)
        except InputError as error:
            logger.warning("A result is not cached. %s", error)
    return entry
