"""What the judges found in speech that they will meet again, kept under `TENUTO_CACHE`."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from typing import Any

from tenuto.audio.files import Samples
from tenuto.errors import InputError
from tenuto.files import cache_folder, read_json_object, write_json

logger = logging.getLogger(__name__)

# Raise this when a change makes old entries wrong.
_VERSION = 1


def remembered(
    facts: object, clips: Iterable[Samples], measure: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """`measure()`, which must depend on nothing but the clips and the `repr` of `facts`."""
    sounds = [hashlib.sha256(clip.tobytes()).hexdigest() for clip in clips]
    key = hashlib.sha256(repr((_VERSION, facts, sounds)).encode()).hexdigest()[:32]
    path = cache_folder("judged") / f"{key}.json"
    if path.is_file():
        try:
            return read_json_object(path)
        except InputError:
            logger.info("%s is damaged, so it is measured again", path)
    found = measure()
    try:
        write_json(path, found)
    except OSError as error:
        logger.warning("%s cannot be written (%s), so it is not cached.", path, error.strerror)
    return found
