"""Text as the model reads it: lower case, all in words, and some scripts in Latin letters."""

import re
import string
import unicodedata
from functools import cache
from typing import Any

from tenuto.models.xtts.text.languages import package_for, rules_of
from tenuto.models.xtts.text.numbers import (
    join_spaced_thousands,
    spell_chinese_numbers,
    spell_numbers,
)
from tenuto.text.markup import without_markup
from tenuto.text.normalising import english_in_words


def normalise(text: str, language: str) -> str:
    """`language` is a tag."""
    return written_out(as_read_aloud(text, language), language)


def as_read_aloud(text: str, language: str) -> str:
    """Years, times and the like, which the published model's own rules misread."""
    return english_in_words(text, "en-us") if language == "en" else without_markup(text)


def written_out(text: str, language: str) -> str:
    """By the published model's rules, in which German's spelled numbers keep their capitals."""
    text = join_spaced_thousands(text, language)
    text = " ".join(unicodedata.normalize("NFC", text).replace('"', "").split())
    text = (text.replace("İ", "i") if language == "tr" else text).lower()
    # The digits of other scripts, and full-width ones.
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    if language == "zh-cn":
        return _pinyin(spell_chinese_numbers(text))
    rules = rules_of(language)
    abbreviations = rules.abbreviations
    text = spell_numbers(text, language)
    text = abbreviation_pattern(language).sub(lambda found: abbreviations[found[0]], text)
    text = text.translate({ord(sign): f" {word} " for sign, word in rules.symbols.items()})
    if language == "ko":
        text = package_for("ko", "ko_speech_tools").hangul_romanize(text)
    elif language == "ja":
        text = _romaniser().romaji(text).lower()
    return " ".join(text.split())


@cache
def abbreviation_pattern(language: str) -> re.Pattern[str]:
    forms = sorted(rules_of(language).abbreviations, key=len, reverse=True)
    choices = [re.escape(form) + ("" if form.endswith(".") else r"\b") for form in forms]
    return re.compile(rf"\b(?:{'|'.join(choices) or '(?!)'})")


def _pinyin(text: str) -> str:
    """Every mark becomes a comma: the model met no other in Chinese."""
    pypinyin = package_for("zh-cn", "pypinyin")
    plain = "".join(
        "," if each in string.punctuation or unicodedata.category(each)[0] == "P" else each
        for each in text.replace("～", ",")
    )
    return "".join(pypinyin.lazy_pinyin(plain, pypinyin.TONE3, neutral_tone_with_five=True))


@cache
def _romaniser() -> Any:
    package_for("ja", "unidic_lite")
    return package_for("ja", "cutlet").Cutlet()
