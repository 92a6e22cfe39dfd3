"""The README and the pages of docs/, and the code blocks in them."""

import re
import shlex
from dataclasses import dataclass

from tests.support import ROOT

PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]

_FENCE = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    """A block with a `title` is a file of that name, which the reader is to save."""

    language: str
    title: str
    text: str

    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _FENCE.sub("", text_of(page))


def blocks_of(page):
    return [Block(*found) for found in _FENCE.findall(text_of(page))]


def commands_of(page):
    return [words for block in blocks_of(page) for words in block.commands()]
