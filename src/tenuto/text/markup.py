"""Marks that style a text, and that espeak-ng would call by their names."""

import re

_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\((?:https?://|\.{0,2}/|#)[^()\s]{0,500}\)")
_LINE_START = re.compile(r"^[ \t]*(?:#{1,6}|\*)[ \t]+(?=\S)", re.MULTILINE)
_UNDERSCORES = re.compile(r"(?<!\w)_++(?=[^\W_])|(?<=[^\s_])_++(?!\w)|~~")


def without_markup(text: str) -> str:
    """Markdown's emphasis, headings, bullets and links, and the star of a footnote."""
    text = _LINE_START.sub("", _LINK.sub(r"\1", text))
    return _UNDERSCORES.sub("", re.sub(r"\*+", _unless_meant, text))


def _unless_meant(stars: re.Match[str]) -> str:
    """Between numbers an asterisk multiplies, and in a German word it joins an ending."""
    text, start, end = stars.string, stars.start(), stars.end()
    between_letters = text[start - 1 : start].isalpha() and text[end : end + 1].isalpha()
    between_numbers = re.search(r"\d ?$", text[max(start - 2, 0) : start]) and re.match(
        r" ?\d", text[end : end + 2]
    )
    return stars[0] if stars[0] == "*" and (between_letters or between_numbers) else ""
