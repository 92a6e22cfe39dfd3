"""Roman numerals: "the eighth" after a ruler's name, and "eight" elsewhere."""

import re
from itertools import pairwise

from tenuto.text.english.abbreviations import OPENERS
from tenuto.text.english.words import cardinal, ordinal

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_NUMERAL = re.compile(
    r"(?<![\w'’./@])(?=[IVXLC])(?i:C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3}))(?<=\w)"
    r"(?![\w/@]|['’](?!s\b)|\.\w)|(?<![\w'’./@])(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})(?<=\w)(?![\w/@]|\.\w)"
)
_RULERS = re.compile(
    r"\b(?:Albert|Alexander|Alfonso|Amenhotep|Benedict|Boniface|Carlos|Catherine|Charles|Christian"
    r"|Clement|Cleopatra|Constantine|Darius|David|Edward|Elizabeth|Felipe|Ferdinand|Francis"
    r"|Frederick|George|Gregory|Gustav|Harald|Harold|Henri|Henry|Innocent|Isabella|Ivan|James|John"
    r"|Joseph|Julius|Leo|Leopold|Louis|Ludwig|Mary|Mehmed|Napoleon|Nicholas|Otto|Paul|Peter|Philip"
    r"|Pius|Ptolemy|Rameses|Ramesses|Ramses|Richard|Robert|Sixtus|Thutmose|Urban|Wilhelm|William)"
    r" $",
    re.IGNORECASE,
)
_CROWNED = re.compile(
    r"\b(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Sultan|Prince) (?:\w+ ){1,2}$"
)
_LABELS = re.compile(
    r"\b(?:Act|Article|Book|Bowl|Canto|Chapter|Class|Episode|Grade|Level|Mark|Part|Phase|Psalm"
    r"|Round|Scene|Section|Stage|Table|Tier|Title|Type|Volume|War) $",
    re.IGNORECASE,
)
_FULL_NAME = re.compile(r"\b[A-Z][a-z]+ (?:[A-Z]\. )?[A-Z][a-z]+,? $")
# What cannot follow the pronoun I.
_AFTER_A_NUMERAL = re.compile(r"$|[,.;:!?)\n]|['’]s\b| (?:of|is|has|in|and|to|[a-z]{3,}[^s\W]s)\b")
_INITIAL = re.compile(rf"\. (?!(?:{OPENERS.pattern})\b(?!\.))[A-Z]")
# In "I told Mary I was late" a verb comes before the name.
_BEFORE_A_SUBJECT = re.compile(r"(?:^|[.!?] |\b(?:of|under|by|when|that) )\w+ $")
_CONTEXT = 40


def spell_numerals(text: str) -> str:
    text = re.sub(r"\bWW ?(II|I|2|1)\b", r"World War \1", text)
    return _NUMERAL.sub(_spelled, text)


def _spelled(found: re.Match[str]) -> str:
    numeral, text = found[0], found.string
    if not (numeral.isupper() or numeral.islower()):
        return numeral
    before = text[max(found.start() - _CONTEXT, 0) : found.start()]
    values = [_VALUES[letter] for letter in numeral.upper()]
    value = sum(-each if each < later else each for each, later in pairwise([*values, 0]))
    is_ruler = (
        numeral.isupper() and value < 40 and (_CROWNED.search(before) or _RULERS.search(before))
    )
    label = _LABELS.search(before)
    if len(numeral) == 1:
        is_numeral = value <= 10 and (is_ruler or label) and _is_lone_numeral(found, before)
        if not is_numeral:
            return numeral
    if is_ruler and not label:
        return f"the {ordinal(value)}"
    if label:
        return cardinal(value)
    if value >= 50 or numeral == "XL":
        return numeral
    if numeral.isupper() and value <= 4 and _FULL_NAME.search(before):
        return f"the {ordinal(value)}"
    if numeral == "IV" and not re.search(r"\b[A-Z]\w{3,} $", before):
        return "I.V"
    return cardinal(value)


def _is_lone_numeral(found: re.Match[str], before: str) -> bool:
    """I is also a pronoun, and any letter an initial."""
    text, word = found.string, before.split()[-1]
    if found[0].islower():
        return False
    if _CROWNED.search(before) or before.lower().endswith("world war "):
        return True
    if _RULERS.search(before) and _INITIAL.match(text, found.end()):
        return False
    if found[0] != "I":
        return True
    is_subject = _BEFORE_A_SUBJECT.search(before) and text.startswith(" ", found.end())
    return word[0].isupper() and bool(_AFTER_A_NUMERAL.match(text, found.end()) or is_subject)
