"""One folder, and nothing outside it."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from tenuto.errors import InputError

OUTSIDE = "lies outside the studio's folder. Copy it there, or use the command line."


class Bounds:
    """Links count as the place that they lead to."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def holds_quickly(self) -> Callable[[Path], bool]:
        """For thousands of files in a few folders. It remembers, so it serves one pass."""
        holds_folder = cache(self.holds)
        return lambda path: self.holds(path) if path.is_symlink() else holds_folder(path.parent)

    def require(self, path: Path) -> Path:
        if not self.holds(path):
            raise InputError(f"{path}: {OUTSIDE}")
        return path

    def require_all_in(self, folder: Path) -> Path:
        """For a folder that other code will read or write as it likes."""
        for parent, folders, files in os.walk(self.require(folder)):
            for name in folders:
                self.require(Path(parent, name))
            for path in filter(Path.is_symlink, (Path(parent, name) for name in files)):
                self.require(path)
        return folder
