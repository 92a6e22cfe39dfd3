"""Language codes, however they are written."""

import re

# espeak-ng cannot read these languages' usual writing.
UNSPACED_LANGUAGES = ("ja", "th", "zh", "yue")


def without_region(language: str) -> str:
    """pt for pt-br and pt_BR."""
    return re.split("[-_]", language.lower())[0]


def is_english(language: str) -> bool:
    return without_region(language) == "en"
