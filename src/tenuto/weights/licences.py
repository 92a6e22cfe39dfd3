"""What the publisher of a model allows, in the publisher's own words."""

import re
from enum import IntEnum
from pathlib import Path
from typing import Self

from tenuto.files import read_text
from tenuto.validation import Frozen

UNKNOWN = "unknown"

_PUBLIC_DOMAIN = re.compile(r"public[ -]?domain|\bcc[ -]?0|/zero/|\bunlicense\b", re.I)
_WITH_CREDIT = re.compile(r"\bcc[ -]?by|/licenses/by|attribution|\b(mit|apache|bsd)\b", re.I)
_RESTRICTED = re.compile(r"\bn[cd]\b|non-?commercial|no-?deriv|research|\bcpml\b", re.I)
_NOTICE = re.compile(r"Base: (.*)\nLicence: (.*)\nUse: (.*)\nStated at: (.*)\n")


class Freedom(IntEnum):
    """The freest first."""

    PUBLIC_DOMAIN = 0
    CONDITIONS = 1
    UNCLEAR = 2
    RESTRICTED = 3


_USES = {
    Freedom.PUBLIC_DOMAIN: "The base sets no conditions.",
    Freedom.CONDITIONS: "Its conditions, such as giving credit, hold for voices made from it too.",
    Freedom.UNCLEAR: "Find out what it allows before you share or sell the voice or its speech.",
    Freedom.RESTRICTED: "It forbids some uses, such as commercial ones, of voices made from it.",
}


def freedom_of(terms: str) -> Freedom:
    """The strictest reading: CC BY-NC also holds the words CC BY."""
    if _RESTRICTED.search(terms):
        return Freedom.RESTRICTED
    if _WITH_CREDIT.search(terms):
        return Freedom.CONDITIONS
    return Freedom.PUBLIC_DOMAIN if _PUBLIC_DOMAIN.search(terms) else Freedom.UNCLEAR


class Licence(Frozen):
    """`base` is the model that it was stated for. It holds no path, since exports carry it."""

    base: str
    terms: str = UNKNOWN
    freedom: Freedom = Freedom.UNCLEAR
    stated_at: str = UNKNOWN

    @property
    def use(self) -> str:
        """What it means for a voice that is made from the base."""
        return _USES[self.freedom]

    def __str__(self) -> str:
        where = "" if self.stated_at == UNKNOWN else f" ({self.stated_at})"
        return f"Licence of {self.base}: {self.terms}{where}. {self.use}"

    def notice(self) -> str:
        """The text that lies beside an export."""
        return (
            f"Base: {self.base}\nLicence: {self.terms}\nUse: {self.use}\n"
            f"Stated at: {self.stated_at}\n\n"
            "The recordings that this voice was trained on have terms of their own.\n"
        )

    @classmethod
    def from_notice(cls, path: Path) -> Self | None:
        """None if there is no such file, or it was rewritten."""
        found = _NOTICE.search(read_text(path)) if path.is_file() else None
        if not found:
            return None
        base, terms, use, stated_at = found.groups()
        freedom = next((each for each in Freedom if _USES[each] == use), Freedom.UNCLEAR)
        return cls(base=base, terms=terms, freedom=freedom, stated_at=stated_at)
