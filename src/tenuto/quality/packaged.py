"""Model files that come inside another package."""

from importlib.util import find_spec
from pathlib import Path


def packaged_file(package: str, name: str) -> Path | None:
    """None if the package is not installed. It is not imported, so it needs no dependencies."""
    found = find_spec(package)
    return Path(found.origin).parent / name if found and found.origin else None
