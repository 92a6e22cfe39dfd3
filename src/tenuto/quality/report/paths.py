"""Keeping the folders of this machine, which often name their owner, out of the page."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

# After a word or a slash it is part of something else, such as "and/or" or an address.
_BEGINS = r"(?<![\w.~/\\<>-])"
_ROOT = r"(?:~?/|[A-Za-z]:[/\\]|\\\\)"
_ANY_FOLDER = _ROOT + r"""(?:[^\s/\\'"]+[/\\]+)+"""


class PathHider:
    """Shortens absolute paths. Only the folders of `known` ones may have spaces in their names."""

    def __init__(self, known: Iterable[str]) -> None:
        paths = [
            (PurePosixPath if path[0] in "/~" else PureWindowsPath)(path)
            for path in known
            if re.match(_ROOT, path)
        ]
        folders = {str(folder) for path in paths for folder in path.parents if folder.name}
        longest_first = sorted(folders, key=len, reverse=True)
        patterns = [re.escape(folder) + r"[/\\]" for folder in longest_first]
        self._pattern = re.compile(f"{_BEGINS}(?:{'|'.join([*patterns, _ANY_FOLDER])})")

    def __call__(self, value: Any) -> Any:
        """`value`, or the values in it, without folders."""
        if isinstance(value, dict):
            return {key: self(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        return self._pattern.sub("", value) if isinstance(value, str) else value


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
