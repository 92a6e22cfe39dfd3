"""Where a prepared dataset keeps its noisy clips as they were recorded."""

from pathlib import Path

ORIGINALS = "originals"


def original_of(clip: Path) -> Path | None:
    """None for a clip that `prepare` has not cleaned."""
    original = clip.absolute().parent.parent / ORIGINALS / clip.name
    return original if original.is_file() else None
