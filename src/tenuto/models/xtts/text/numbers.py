"""Numbers, ordinals and amounts of money as words."""

import re
from functools import cache

from num2words import CONVERTER_CLASSES, num2words

from tenuto.errors import InputError
from tenuto.models.xtts.text.languages import package_for, rules_of

_CURRENCY_CODES = {"$": "USD", "£": "GBP", "€": "EUR"}
# A longer run is a code, not a quantity, and is read digit by digit.
_MOST_DIGITS = 15
# num2words has no decimals for these, or reads them wrongly.
_DECIMAL_POINTS = {"tr": "virgül", "hi": "दशमलव"}
_SPACED_THOUSANDS = ("cs", "fr", "hu", "pl", "ru")


def join_spaced_thousands(text: str, language: str) -> str:
    """1 000 as 1000. A narrow or non-breaking space groups digits in any language."""
    spaces = "\u00a0\u2009\u202f" + " " * (language in _SPACED_THOUSANDS)
    number = rf"(?<!\w)(?<!\d[.,])[1-9]\d{{0,2}}(?:[{spaces}]\d{{3}})+(?!\d)"
    return re.sub(number, lambda found: "".join(found[0].split()), text)


@cache
def _pattern(language: str) -> re.Pattern[str]:
    rules = rules_of(language)
    mark = re.escape(rules.thousands)
    lakhs = r"(?:,\d\d)*" if language == "hi" else ""
    endings = sorted(rules.ordinal_endings.split(","), key=len, reverse=True)
    word_end = "" if language == "ko" else r"(?![^\W\d])"
    # A dot after a year, or at the text's end, closes a sentence.
    ordinal = [r"(?<!\d{4})\.(?= )" if e == "." else re.escape(e) + word_end for e in endings if e]
    return re.compile(
        rf"(?P<before>[$£€])?(?P<whole>[1-9]\d{{0,2}}{lakhs}(?:{mark}\d{{3}})+(?!\d)|\d+)"
        rf"(?:(?P<ordinal>{'|'.join(ordinal) or '(?!)'})"
        r"|(?:[.,](?P<fraction>\d+))?(?(before)|(?: ?(?P<after>[$£€])(?!\d))?))"
    )


def _cardinal(digits: str, language: str) -> str:
    if len(digits) > _MOST_DIGITS:
        return _digit_by_digit(digits, language)
    if language == "hi":
        return str(package_for("hi", "indic_numtowords").num2words(str(int(digits)), lang="hi"))
    return str(num2words(int(digits), lang=language))


def _digit_by_digit(digits: str, language: str) -> str:
    return " ".join(_cardinal(digit, language) for digit in digits)


def _quantity(whole: str, fraction: str | None, language: str) -> str:
    if fraction is None:
        return _cardinal(whole, language)
    if language in _DECIMAL_POINTS or len(whole + fraction) > _MOST_DIGITS:
        point = _DECIMAL_POINTS.get(language, ",")
        return f"{_cardinal(whole, language)} {point} {_digit_by_digit(fraction, language)}"
    return str(num2words(float(f"{whole}.{fraction}"), lang=language))


def _money(whole: str, fraction: str | None, sign: str, language: str) -> str:
    rules = rules_of(language)
    if sign not in rules.currencies or len(fraction or "") > 2 or len(whole) > _MOST_DIGITS - 2:
        return f"{_quantity(whole, fraction, language)} {sign}"
    amount = float(f"{whole}.{fraction or 0}")
    words = str(num2words(amount, to="currency", currency=_CURRENCY_CODES[sign], lang=language))
    units, _, cents = words.rpartition(rules.before_cents)
    return units if units and cents.startswith(_cardinal("0", language) + " ") else words


def _spell(found: re.Match[str], language: str) -> str:
    whole = re.sub(r"\D", "", found["whole"])
    if sign := found["before"] or found["after"]:
        full_stop = "." if found["ordinal"] == "." else ""
        return _money(whole, found["fraction"], sign, language) + full_stop
    if found["ordinal"] and len(whole) <= _MOST_DIGITS:
        return str(num2words(int(whole), ordinal=True, lang=language))
    return _quantity(whole, found["fraction"], language)


def spell_numbers(text: str, language: str) -> str:
    def spell(found: re.Match[str]) -> str:
        refusal = InputError(f"{found[0][:40]!r} cannot be spelled out in {language}. Write words.")
        if language != "hi" and language not in CONVERTER_CLASSES:
            raise refusal
        try:
            return _spell(found, language)
        except InputError:
            raise
        except Exception as error:  # Each language of num2words fails in its own way.
            raise refusal from error

    return _pattern(language).sub(spell, text)


def spell_chinese_numbers(text: str) -> str:
    cn2an = package_for("zh-cn", "cn2an")
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text.replace("％", "%"))
    # Telephone numbers and other codes.
    text = re.sub(
        r"\d{10,}|(?<![\d.])0\d+(?![\d月日号])",
        lambda found: "".join("零一二三四五六七八九"[int(digit)] for digit in found[0]),
        text,
    )
    return re.sub("(?<![十零第])二(?=[百千万亿])", "两", str(cn2an.transform(text, "an2cn")))
