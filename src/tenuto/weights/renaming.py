"""Two-way tables of tensor names."""

import re
from collections.abc import Iterable, Sequence

Pairs = list[tuple[str, str]]


def under(ours: str, theirs: str, pairs: Iterable[tuple[str, str]]) -> Pairs:
    return [(ours + our_name, theirs + their_name) for our_name, their_name in pairs]


def numbered(names: Iterable[str], prefix: str) -> list[str]:
    """`prefix.0` and onwards: as many as `prefix` has numbered children among the tensors."""
    pattern = re.compile(re.escape(prefix) + r"\.(\d+)\.")
    indices = {found[1] for name in names if (found := pattern.match(name))}
    return [f"{prefix}.{index}" for index in range(len(indices))]


class Renaming:
    """Pairs of name prefixes, ours then theirs, in which `#` stands for an index.

    The first pair that matches whole name components applies, and the rest of the name stays.
    """

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._outward = [(self._pattern(ours), theirs) for ours, theirs in pairs]
        self._inward = [(self._pattern(theirs), ours) for ours, theirs in pairs]

    @staticmethod
    def _pattern(prefix: str) -> re.Pattern[str]:
        return re.compile(r"(\d+)".join(map(re.escape, prefix.split("#"))) + r"(?=\.|$)")

    @staticmethod
    def _apply(rules: Sequence[tuple[re.Pattern[str], str]], name: str) -> str:
        for pattern, replacement in rules:
            if found := pattern.match(name):
                return replacement.replace("#", "{}").format(*found.groups()) + name[found.end() :]
        return name

    def to_theirs(self, name: str) -> str:
        return self._apply(self._outward, name)

    def to_ours(self, name: str) -> str:
        """An unknown name stays as it is, for strict loading to report."""
        return self._apply(self._inward, name)
