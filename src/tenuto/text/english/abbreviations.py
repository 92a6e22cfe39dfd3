"""Short forms, and whether the dot after one also ends a sentence."""

import re
from functools import partial

from tenuto.text.english.dates import MONTHS


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split(","))


# These come before a name or a number, so their dot ends no sentence.
_TITLES = _table(
    "Adm=Admiral,Capt=Captain,Cmdr=Commander,Col=Colonel,Cpl=Corporal,Det=Detective,Dr=Doctor,"
    "Drs=Doctors,Fr=Father,Ft=Fort,Gen=General,Gov=Governor,Hon=Honorable,Insp=Inspector,"
    "Lt=Lieutenant,Maj=Major,Messrs=Messers,Mlle=Mademoiselle,Mme=Madame,Mr=Mister,Ms=Miz,"
    "Mt=Mount,Pres=President,Prof=Professor,Pvt=Private,Rep=Representative,Rev=Reverend,"
    "Sen=Senator,Sgt=Sergeant,St=Saint,Supt=Superintendent"
)
_BEFORE_NUMBERS = _table(
    "apt=apartment,art=article,ca=circa,ch=chapter,chap=chapter,eq=equation,ext=extension,"
    "fig=figure,figs=figures,nos=numbers,op=opus,p=page,pp=pages,sec=section,tel=telephone,"
    "vol=volume,vols=volumes"
)
_LEADING = _table("approx=approximately,cf=compare,e.g=for example,viz=namely,vs=versus")
_TRAILING = _table(
    "Assn=Association,Ave=Avenue,Blvd=Boulevard,Bros=Brothers,Co=Company,Corp=Corporation,"
    "Dept=Department,Esq=Esquire,Inc=Incorporated,Jr=Junior,Ln=Lane,Ltd=Limited,Rd=Road,"
    "Sq=Square,Sr=Senior,Univ=University,dept=department,etc=et cetera"
)
_STREETS = {"St": "Street", "Dr": "Drive"}
# The others are words or names too, unless they have their dot.
_WITHOUT_DOT = "Ave Blvd Capt Dr Jr Lt Ltd Mr Ms Mt Prof Rd Sgt Sr St vs"

_FORMS = "|".join(map(re.escape, [*_TITLES, *_LEADING, *_TRAILING, "E.g", "Vs", "Approx"]))
_SHORT = re.compile(
    rf"(?<![\w./@])({_FORMS}|MRS?(?=\.)|DR(?=\.)|[md]r(?=\.))\b(\.(?![a-z.]))?(?![.@/]\w)"
)
_NUMBERING = re.compile(
    rf"(?<![\w.])({'|'.join(_BEFORE_NUMBERS)})\. ?(?=[0-9]|(?-i:[IVX]{{2,}}\b))", re.IGNORECASE
)
_VERSUS = re.compile(r"(?<=\w )v\.(?= [A-Z])")
_LETTERS = re.compile(
    r"(?<![\w.'’/@°])(?:(?:[A-Z]\.){1,5}[A-Z]|[ap]\.m|[iI]\.e|Ph\. ?D)(?![\w@/]|\.[a-z])(\.(?!\.))?"
)
_INITIAL = re.compile(r"(?<![\w.'’/@°&-])([A-Z])\.(?=[ \t\xa0]|\n(?!\s*\n)|[A-Z][a-z])")

# NUL stands for [[phonemes]], which after a title are a name.
_NEXT = re.compile(r"[\"'”’)\]]*(\s*)[\"'“‘(\[]*([\w\0]+\.?|$)?")
OPENERS = re.compile(
    "A|After|All|An|And|As|At|But|By|Did|Do|Everyone|For|He|Her|Here|His|How|However|I|If|In|Is|It"
    "|Its|Many|Most|My|No|Nobody|Not|Nothing|Now|On|Our|Please|She|So|Some|That|The|Their|Then"
    "|There|These|They|This|Those|To|We|What|When|Where|While|Who|Why|With|Yes|Yet|You|Your"
)
_GOES_ON = re.compile(rf"{'|'.join(MONTHS)}|\w+day|Eastern|Central|Pacific|[A-Z]{{2,}}|Day|High")
_NAMED_BY_A_LETTER = re.compile(
    r"\b(?:appendix|class|exhibit|grade|group|letter|option|plan|section|type|vitamin) $",
    re.IGNORECASE,
)
_A_NAME = re.compile(r"\b(?:[A-Z]\w*|[0-9]+(?:st|nd|rd|th))\.? $")
_CONTEXT = 30


def is_short_form(word: str) -> bool:
    """`word` has no dot."""
    forms = (*_TITLES, *_BEFORE_NUMBERS, *_LEADING, *_TRAILING, "Mrs", "No", "al")
    is_month = len(word) in (3, 4) and any(m != word and m.startswith(word) for m in MONTHS)
    return is_month or any(word in (form, form.capitalize(), form.upper()) for form in forms)


def spell_abbreviations(text: str) -> str:
    """All but "Mrs.", for which each model has its own spelling."""
    text = _NUMBERING.sub(lambda found: _BEFORE_NUMBERS[found[1].lower()] + " ", text)
    return _SHORT.sub(_spelled, _VERSUS.sub("versus", text))


def without_inner_stops(text: str, in_phonemes: bool) -> str:
    """Without the dots of initials and the like, at which a sentence would be cut."""
    text = re.sub(r"\b([Mm]rs\.)(?=\w)", r"\1 ", text)
    text = re.sub(r"\b[Mm]rs\b(?:\.(?!\s*$))?", "Mrs" if in_phonemes else "Missus", text)
    text = re.sub(r"\bet al\.(?=,| [a-z(\[0-9])", "et al", text)
    # Before another word, espeak-ng takes a lone A for the article.
    names = {"A": "eigh"} if in_phonemes else {}
    text = _INITIAL.sub(partial(_initial, names=names), text)
    return _LETTERS.sub(partial(_letters, names=names), text)


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _CONTEXT, 0) : found.start()]


def _following(found: re.Match[str]) -> str | None:
    """The next word with its dot, if any. None at the end of a paragraph."""
    after = _NEXT.match(found.string, found.end())
    assert after
    return None if after[2] == "" or after[1].count("\n") > 1 else after[2] or ""


def _opens_a_sentence(word: str | None, by_any_capital: bool = False) -> bool:
    if word is None:
        return True
    if re.fullmatch(r"\w\.", word):
        return False
    word = word.rstrip(".")
    return bool(
        OPENERS.fullmatch(word)
        or (by_any_capital and word[:1].isupper() and not _GOES_ON.fullmatch(word))
    )


def _spelled(found: re.Match[str]) -> str:
    short, dot, following = found[1], found[2] or "", _following(found)
    if not dot and short not in _WITHOUT_DOT.split():
        return short
    gap = " " * found.string[found.end() : found.end() + 1].isalnum()
    if words := _LEADING.get(short.lower()):
        return words + gap
    if short in _TRAILING:
        ends = _opens_a_sentence(following, by_any_capital=short not in ("Dept", "Univ", "Bros"))
        return _TRAILING[short] + dot * ends + gap
    if short == "MRS":
        return "Mrs."
    short, ends = short.capitalize(), _opens_a_sentence(following)
    before_a_name = not ends and bool(re.match(r"[A-Z\0]", following or ""))
    if short in _STREETS and (named := _A_NAME.search(_before(found))):
        is_numbered = named[0][0].isdigit() or re.search(r"[0-9] (?:[A-Z]\w* )+$", _before(found))
        is_street = not before_a_name or is_numbered or re.match("(?:Main|High|Wall) ", named[0])
        if is_street and not OPENERS.fullmatch(named[0].strip()) and "." not in named[0]:
            return _STREETS[short] + dot * _opens_a_sentence(following, by_any_capital=True) + gap
    return _TITLES[short] + dot * (following is None) + gap


def _initial(found: re.Match[str], names: dict[str, str]) -> str:
    letter, before, following = found[1], _before(found), _following(found)
    is_pronoun = letter == "I" and not (
        _A_NAME.search(before) or re.fullmatch(r"[A-Z]\.", following or "")
    )
    if is_pronoun or _opens_a_sentence(following) or _NAMED_BY_A_LETTER.search(before):
        return found[0]
    return names.get(letter, letter) + " " * found.string[found.end()].isalnum()


def _letters(found: re.Match[str], names: dict[str, str]) -> str:
    letters = re.sub(r"\W", "", found[0]).upper()
    following = _following(found)
    ends = following is None or (
        letters != "IE" and _opens_a_sentence(following, by_any_capital=letters in ("AM", "PM"))
    )
    return " ".join(names.get(each, each) for each in letters) + (found[1] or "") * ends
