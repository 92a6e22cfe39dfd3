"""Times of day, dates and years."""

import re
from functools import partial

from tenuto.text.english.words import cardinal, ordinal, two_digits, year

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
# The edges of a number that is no part of a longer one, of a word, or of an address.
START = r"(?<![\w$£€¥₹#])(?<![0-9][.,:/])"
END = r"(?![\w%°]|[.,:/][0-9])"

_MONTH = "|".join([*MONTHS, "Sept", *(month[:3] for month in MONTHS)])
# After a month, the dot of its short form.
_MONTH_DOT = r"(?<!May)(?:(?<=\b\w{3})|(?<=Sept))\."
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_YEAR = r"(?:10[1-9][0-9]|1[1-9][0-9]{2}|20[0-9]{2})"
_HALF_DAY = r" ?(?P<half>[aApP])(?:\.[mM]|[mM])\b"

_TIME_OF_HALF_DAY = re.compile(
    rf"{START}(?P<hour>1[0-2]|0?[1-9])(?:[:.](?P<minute>[0-5][0-9]))?{_HALF_DAY}"
)
_TIME = re.compile(
    rf"{START}(?P<hour>2[0-4]|[01]?[0-9]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9]))?{END}"
    r"(?: o['’]clock)?"
)
_TIME_RANGE = re.compile(r"(:[0-5][0-9]|[0-9] ?[ap]\.?m\.?) ?[-–] ?(?=[0-9])", re.IGNORECASE)
_HOUR_RANGE = re.compile(rf"{START}([0-9]{{1,2}})[-–](?=[0-9]{{1,2}}(?::[0-9]{{2}}|{_HALF_DAY}))")
_ISO_DATE = re.compile(rf"{START}({_YEAR})-(1[0-2]|0[1-9])-({_DAY}){END}")
_SLASHED_DATE = re.compile(rf"{START}({_DAY})/({_DAY})/({_YEAR}|[0-9]{{2}}){END}")
_DAYS = rf"(?P<day>{_DAY})(?:st|nd|rd|th)?(?:[-–](?P<last>{_DAY})(?:st|nd|rd|th)?)?"
_MONTH_FIRST = re.compile(rf"\b(?P<month>{_MONTH})(?:{_MONTH_DOT})? {_DAYS}{END}")
_DAY_FIRST = re.compile(
    rf"(?P<the>\b[Tt]he )?{START}{_DAYS} (?:of )?(?P<month>{_MONTH})\b"
    rf"(?:{_MONTH_DOT}(?= [0-9a-z]))?"
)
_MONTH_OF_YEAR = re.compile(rf"\b({_MONTH})(?:{_MONTH_DOT})?(?= {_YEAR}{END})")
_DECADE = re.compile(rf"['’‘]?{START}(1[0-9]{{2}}0|20[0-9]0|[1-9]0)['’]?s\b")
_YEARS = re.compile(rf"{START}({_YEAR})(?:(?: ?– ?|[-/])({_YEAR}|[0-9]{{2}}))?{END}")
_ERA = re.compile(rf"{START}([1-9][0-9]{{2,3}})(?= ?(?:BCE?|AD|CE|B\.C|A\.D)\b)")

_BEFORE_A_YEAR = re.compile(
    rf"\b(?:in|since|until|till|during|year|circa|the|early|late|mid|{'|'.join(MONTHS)})[ -]$",
    re.IGNORECASE,
)
# A plural, which makes the number before it a count.
COUNTED = re.compile(
    r" (?:(?!(?:was|has|does|his|its|this|thus|us|as|is|perhaps|always|\w+ss|marks|sees)\b)"
    r"[a-z]+s|people|men|women|children|feet)\b"
)
_MEASURED = re.compile(r" (?:years|days|hours|miles|met(?:er|re)s|feet|times|pages|cases)\b")


def spell_dates(text: str, month_first: bool) -> str:
    """Years are left to `spell_years`, which must come after amounts and units."""
    text = _HOUR_RANGE.sub(r"\1 to ", _TIME_RANGE.sub(r"\1 to ", text))
    text = _TIME.sub(_time, _TIME_OF_HALF_DAY.sub(_time_of_half_day, text))
    text = _ISO_DATE.sub(lambda found: _date(*map(int, found.groups())), text)
    text = _SLASHED_DATE.sub(partial(_slashed_date, month_first=month_first), text)
    text = _MONTH_FIRST.sub(lambda found: f"{_month(found['month'])} {_days(found)}", text)
    text = _DAY_FIRST.sub(
        lambda found: f"{found['the'] or 'the '}{_days(found)} of {_month(found['month'])}", text
    )
    return _MONTH_OF_YEAR.sub(lambda found: _month(found[1]), text)


def spell_years(text: str) -> str:
    text = _DECADE.sub(lambda found: re.sub("y$", "ie", year(int(found[1]))) + "s", text)
    return _YEARS.sub(_years, _ERA.sub(lambda found: year(int(found[1])) + " ", text))


def _time_of_half_day(found: re.Match[str]) -> str:
    minute = int(found["minute"] or 0)
    minutes = f" {two_digits(minute)}" if minute else ""
    return f"{cardinal(int(found['hour']))}{minutes} {found['half'].lower()}.m"


def _time(found: re.Match[str]) -> str:
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    minutes = "o'clock" if minute == 0 and 1 <= hour <= 12 else two_digits(minute)
    seconds = f" and {cardinal(second)} second{'s' * (second > 1)}" if second else ""
    return f"{cardinal(hour)} {minutes}{seconds}"


def _month(written: str) -> str:
    return next(month for month in MONTHS if month.startswith(written))


def _days(found: re.Match[str]) -> str:
    return " to ".join(ordinal(int(day)) for day in found.group("day", "last") if day)


def _date(in_year: int, month: int, day: int) -> str:
    years = year(in_year) if in_year > 99 else two_digits(in_year)
    return f"{MONTHS[month - 1]} {ordinal(day)}, {years if in_year else year(2000)}"


def _slashed_date(found: re.Match[str], month_first: bool) -> str:
    first, second, in_year = map(int, found.groups())
    if min(first, second) > 12:
        return found[0]
    if second > 12 or (month_first and first <= 12):
        return _date(in_year, first, second)
    return _date(in_year, second, first)


def _years(found: re.Match[str]) -> str:
    text, first = found.string, int(found[1])
    is_cued = _BEFORE_A_YEAR.search(text[max(found.start() - 12, 0) : found.start()])
    if _MEASURED.match(text, found.end()) or (COUNTED.match(text, found.end()) and not is_cued):
        return found[0]
    if not found[2]:
        return year(first)
    last = int(found[2])
    return f"{year(first)} to {year(last) if last > 99 or last == 0 else two_digits(last)}"
