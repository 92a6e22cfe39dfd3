"""Numbers as English words."""

import re

from num2words import num2words

# A longer run is a code, not a quantity.
_MOST_DIGITS = 15


def cardinal(value: int) -> str:
    """Without "and" after the hundreds, as espeak-ng's American voice reads digits."""
    return re.sub(",| and(?= )", "", num2words(value))


def ordinal(value: int) -> str:
    return re.sub(",| and(?= )", "", num2words(value, ordinal=True))


def digit_by_digit(digits: str) -> str:
    return " ".join(cardinal(int(digit)) for digit in digits if digit.isdecimal())


def quantity(written: str) -> str:
    """Of digits with perhaps commas and a decimal point."""
    whole, _, fraction = written.replace(",", "").partition(".")
    words = digit_by_digit(whole) if len(whole) > _MOST_DIGITS else whole and cardinal(int(whole))
    return f"{words} point {digit_by_digit(fraction)}".strip() if fraction else words


def two_digits(value: int) -> str:
    """The second half of a year or a time."""
    return "hundred" if value == 0 else f"{'oh ' * (value < 10)}{cardinal(value)}"


def year(value: int) -> str:
    if value < 100 or value % 1000 < 10:
        return cardinal(value)
    return f"{cardinal(value // 100)} {two_digits(value % 100)}"
