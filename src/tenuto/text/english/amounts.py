"""Money, measures, fractions and other numbers that are not read as they are written."""

import re
import unicodedata

from tenuto.text.english.dates import COUNTED, END, START
from tenuto.text.english.words import cardinal, digit_by_digit, ordinal, quantity

# One and several of the unit, then of its hundredth.
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
# A plural that does not just add an s follows a slash.
_UNITS = {
    "km": "kilometer",
    "m": "meter",
    "cm": "centimeter",
    "mm": "millimeter",
    "mi": "mile",
    "yd": "yard",
    "ft": "foot/feet",
    "kg": "kilogram",
    "g": "gram",
    "mg": "milligram",
    "lb": "pound",
    "lbs": "pound",
    "oz": "ounce",
    "ml": "milliliter",
    "mL": "milliliter",
    "tsp": "teaspoon",
    "tbsp": "tablespoon",
    "mph": "mile per hour/miles per hour",
    "km/h": "kilometer per hour/kilometers per hour",
    "m/s": "meter per second/meters per second",
    "°C": "degree Celsius/degrees Celsius",
    "°F": "degree Fahrenheit/degrees Fahrenheit",
    "ms": "millisecond",
    "sec": "second",
    "min": "minute",
    "mins": "minute",
    "hr": "hour",
    "hrs": "hour",
    "Hz": "hertz/hertz",
    "kHz": "kilohertz/kilohertz",
    "MHz": "megahertz/megahertz",
    "GHz": "gigahertz/gigahertz",
    "KB": "kilobyte",
    "kB": "kilobyte",
    "MB": "megabyte",
    "GB": "gigabyte",
    "TB": "terabyte",
    "kW": "kilowatt",
    "kWh": "kilowatt hour",
    "dB": "decibel",
    "¢": "cent",
}

_NUMBER = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
_SIGN = f"[{''.join(_CURRENCIES)}]"
_SCALE = r"(?i: (?:thousand|[mb]illion|trillion)|[mb]n|[kmb])\b"
_MONEY = re.compile(
    rf"(?P<article>\b[Aa]n? )?(?:\b(?P<country>US|A|AU|CA?|NZ|HK)(?=\$))?(?P<sign>{_SIGN}) ?"
    rf"(?:(?P<least>{_NUMBER})(?P<least_scale>{_SCALE})?[-–](?P=sign)?)?"
    rf"(?P<amount>{_NUMBER})(?P<scale>{_SCALE})?(?: (?:dollars?|pounds?|euros?)\b)?"
)
_SIGN_LAST = re.compile(rf"{START}({_NUMBER}) ?({_SIGN})(?! ?[0-9])")
_PENCE = re.compile(rf"{START}([0-9]{{1,2}})p\b(?!\.m)")
_MEASURE = re.compile(
    rf"(?P<article>\b[Aa]n? )?{START}(?P<amount>{_NUMBER}) ?"
    rf"(?P<unit>{'|'.join(sorted(_UNITS, key=len, reverse=True))})(?![\w/])(?:\.(?= [a-z]|,))?"
)
_HEIGHT = re.compile(rf"{START}([1-9])['’′] ?(1[01]|[0-9])[\"”″]")
_TELEPHONE = re.compile(
    rf"{START}(?:(?:1-)?[0-9]{{3}}-|\([0-9]{{3}}\) ?)?[0-9]{{3}}-(?![0-9]{{2}}00)[0-9]{{4}}{END}"
)
_MINUS = re.compile(rf"(?<![^\s(])[-−](?={_SIGN}?\.?[0-9])")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_FRACTION = re.compile(rf"{START}(?:([0-9]{{1,4}})[ -])?([1-9][0-9]?)/([1-9][0-9]?|100){END}")
_RANGE = re.compile(rf"{START}(?<!-)({_NUMBER}%?)(?:-| ?– ?)(?={_NUMBER}(?![0-9]|-[0-9]))")
_RATIO = re.compile(rf"(\b[A-Z][a-z]+ )?{START}([0-9]+):(?=[0-9]+{END})")
_NUMBERED = re.compile(r"(?:(?<![\w&])#|\bNo\. ?|\bno\.(?=[0-9])|№ ?)(?=[0-9])")
_BARE_POINT = re.compile(r"(?<![^\s(])\.[0-9]+")
_BEFORE_A_NOUN = re.compile(r" (?!(?:a|an|and|or|per|for|to|in|on|is|was)\b)[a-z]")


def spell_amounts(text: str) -> str:
    text = _TELEPHONE.sub(_telephone, _MINUS.sub("minus ", text))
    text = _MONEY.sub(_money, _SIGN_LAST.sub(r"\2\1", text))
    text = _PENCE.sub(lambda found: _counted(found[1], *_CURRENCIES["£"][2:]), text)
    text = _HEIGHT.sub(r"\1 foot \2", _MEASURE.sub(_measure, text))
    text = _VULGAR.sub(_typed_fraction, text)
    return _FRACTION.sub(_fraction, text)


def spell_signs(text: str) -> str:
    """What stands between and before plain numbers, whose digits are read well."""
    text = _NUMBERED.sub("number ", _RANGE.sub(r"\1 to ", text))
    # After a name, as in Genesis 1:1, it is chapter and verse.
    text = _RATIO.sub(lambda found: f"{found[1] or ''}{found[2]} {'to ' * (not found[1])}", text)
    text = re.sub(r"(?<=[0-9]) ?[x*] ?(?=[0-9])", _product, text)
    text = re.sub(r"(?<![\w~])~(?=\w)", "about ", text)
    return _BARE_POINT.sub(lambda found: quantity(found[0]), text)


def spell_digits(text: str) -> str:
    """Every number that is left, for a voice that has only letters."""

    def spelled(found: re.Match[str]) -> str:
        digits = found[1].replace(",", "")
        if found[2] in ("st", "nd", "rd", "th") and re.fullmatch("[0-9]{1,9}", digits):
            return _set_apart(found, ordinal(int(digits)))
        words = digit_by_digit(digits) if re.fullmatch("0[0-9]+", digits) else quantity(digits)
        return _set_apart(found, words + " percent" * (found[2] == "%"))

    return re.sub(rf"({_NUMBER})(%|(?:st|nd|rd|th)\b)?", spelled, text)


def _product(found: re.Match[str]) -> str:
    return " times " if "*" in found[0] else " by "


def _telephone(found: re.Match[str]) -> str:
    return ", ".join(map(digit_by_digit, re.findall("[0-9]+", found[0])))


def _counted(amount: str, one: str, several: str) -> str:
    return f"{quantity(amount)} {one if amount.lstrip('0') == '1' else several}"


def _describes(found: re.Match[str]) -> bool:
    """Whether it stands as in "a $5 bill", where the unit has no plural."""
    return bool(found["article"] and _BEFORE_A_NOUN.match(found.string, found.end()))


def _scale(written: str | None) -> str:
    word = (written or "").strip().lower()
    return f" {_SCALES.get(word, word)}" if word else ""


def _money(found: re.Match[str]) -> str:
    one, several, small_one, small_several = _CURRENCIES[found["sign"]]
    if _describes(found):
        several, small_several = one, small_one
    if country := found["country"]:
        names = {"A": "Australian", "C": "Canadian", "H": "Hong Kong", "N": "New Zealand"}
        one, several = (f"{names.get(country[0], 'U.S')} {unit}" for unit in (one, several))
    amount, before = found["amount"], found["article"] or ""
    if found["least"]:
        before += f"{quantity(found['least'])}{_scale(found['least_scale'])} to "
    whole, _, fraction = amount.partition(".")
    if found["scale"] or found["least"] or len(fraction) > 2:
        words = f"{quantity(amount)}{_scale(found['scale'])} {several}"
    else:
        cents = fraction.ljust(2, "0").lstrip("0")
        parts = [_counted(whole or "0", one, several)] if whole.strip("0") or not cents else []
        parts += [_counted(cents, small_one, small_several)] if cents else []
        words = " and ".join(parts)
    return _set_apart(found, before + words)


def _measure(found: re.Match[str]) -> str:
    one, _, several = _UNITS[found["unit"]].partition("/")
    amount = found["amount"]
    if found[0].endswith(f"{amount}m") and COUNTED.match(found.string, found.end()):
        one = several = "million"
    unit = one if amount == "1" or _describes(found) else several or one + "s"
    # The upper end of a range stays in digits, so that `spell_signs` finds it.
    is_range = found.string[found.start() - 1 : found.start()] in ("-", "–")
    return f"{found['article'] or ''}{amount if is_range else quantity(amount)} {unit}"


def _typed_fraction(found: re.Match[str]) -> str:
    return _set_apart(found, unicodedata.normalize("NFKD", found[0]).replace("⁄", "/"))


def _set_apart(found: re.Match[str], words: str) -> str:
    text, start, end = found.string, found.start(), found.end()
    return " " * text[start - 1 : start].isalnum() + words + " " * text[end : end + 1].isalnum()


def _fraction(found: re.Match[str]) -> str:
    whole, above, below = found[1], int(found[2]), int(found[3])
    if above >= below or (below > 10 and below not in (12, 16, 32, 64, 100)):
        # Such as 24/7, 50/50 and 9/11.
        return f"{whole + ' ' if whole else ''}{cardinal(above)} {cardinal(below)}"
    part = {2: "half", 4: "quarter", 100: "hundredth"}.get(below) or ordinal(below)
    if whole and above == 1:
        return f"{whole} and {'an' if below == 8 else 'a'} {part}"
    return f"{whole + ' and ' if whole else ''}{cardinal(above)} {part}{'s' * (above > 1)}"
