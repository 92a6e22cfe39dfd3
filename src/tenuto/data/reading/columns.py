"""Telling what each column holds: by its name, or by its content."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import median

from tenuto.data.settings import Column
from tenuto.text.composition import bare
from tenuto.text.ipa import looks_like_ipa

_HANDFUL = 8
_NORMALISED = r"(normali[sz]ed|clean(ed)?)"
_NAMES: dict[Column, str] = {
    "audio": r"(audio|wave?|clip|utt(erance)?)?(file|datei|fichier|archivo)?(name|path|id)?",
    "speaker": r"(speaker|spk|voice|sprecher|locuteur|hablante)(name|id)?|clientid",
    "text": rf"{_NORMALISED}?(raw|original)?(text[eo]?|transcript(ion)?|sentence|prompt|satz)s?"
    rf"({_NORMALISED}|original)?",
    "phonemes": r"phonemes?|ipa",
    "ids": r"(phoneme|token)ids",
}
TOKEN_IDS = re.compile(r"[0-9]{1,9}( +[0-9]{1,9})*")


def column_named(name: str) -> Column:
    word = bare(name)
    return next((kind for kind, p in _NAMES.items() if word and re.fullmatch(p, word)), "unused")


def is_normalised(name: str) -> bool:
    return bool(re.search(_NORMALISED, bare(name)))


def columns_by_name(names: Sequence[str], found: Sequence[int]) -> list[Column] | None:
    """None where the names leave it open. `found` is the evidence that each column names files."""
    columns = [column_named(name) for name in names]
    if not columns:
        return None

    def fit(at: int) -> tuple[bool, bool, int, bool]:
        # "id" may only count the rows, so a column that says "file" or "path" comes first.
        is_named = columns[at] == "audio" and bool(found[at])
        return is_named, is_named and bare(names[at]) != "id", found[at], columns[at] == "audio"

    audio = max(range(len(names)), key=fit)
    if not found[audio] and columns[audio] != "audio":
        return None
    columns = ["unused" if kind == "audio" else kind for kind in columns]
    columns[audio] = "audio"
    texts = [at for at, kind in enumerate(columns) if kind == "text"]
    normalised = [at for at in texts if is_normalised(names[at])]
    if len(texts) - len(normalised) > 1 or len(normalised) > 1:
        return None
    for at, kind in enumerate(columns):
        # The last filled text wins, so none may follow the normalised one.
        is_outranked = kind == "text" and bool(normalised) and at > normalised[0]
        if is_outranked or (kind != "text" and kind in columns[:at]):
            columns[at] = "unused"
    return columns if texts or "phonemes" in columns else None


def columns_by_content(cells: Sequence[Sequence[str]], found: Sequence[int]) -> list[Column] | None:
    """`cells` is [column][row]. None where they could be read in two ways."""
    filled = [at for at, column in enumerate(cells) if any(column)]
    audio = max(filled, key=lambda at: found[at], default=0)
    columns: list[Column] = ["unused"] * len(cells)
    columns[audio] = "audio"
    rest: list[int] = []
    for at in filled:
        sample = [cell for cell in _sampled(cells[at]) if cell] or [c for c in cells[at] if c]
        is_count = at < audio and all(map(str.isdecimal, sample)) and not _recurs(cells[at])
        is_duration = (
            len(filled) > 2
            and all(re.fullmatch(r"\d+[.,]\d+", c) for c in sample)
            and not (_recurs(cells[at]) and all(c.endswith(".0") for c in sample))
        )
        if at != audio and found[at] >= found[audio] > 0:
            return None
        # GPT-SoVITS writes file|speaker|language|text.
        is_language = (audio, at, len(cells)) == (0, 2, 4) and _is_one_language(cells[at])
        if at == audio or is_count or is_duration or is_language:
            continue
        if rest and _mostly([c.count(" ") > 1 and bool(TOKEN_IDS.fullmatch(c)) for c in sample]):
            columns[at] = "ids"
        elif _mostly([looks_like_ipa(cell) for cell in sample]):
            columns[at] = "phonemes"
        else:
            rest.append(at)
    if columns.count("phonemes") > 1 or columns.count("ids") > 1:
        return None
    spoken = [at for at, kind in enumerate(columns) if kind == "phonemes"] + rest
    if not spoken:
        return [*columns, "text"]
    longest = max(spoken, key=lambda at: _typical_length(cells[at]))
    for at in rest:
        if at == longest or _alike(cells[at], cells[longest]):
            columns[at] = "text"
        elif "speaker" not in columns and _are_names(cells[at], cells[longest], at < longest):
            columns[at] = "speaker"
        elif "phonemes" in columns and "text" not in columns and not _recurs(cells[at]):
            columns[at] = "text"
        else:
            return None
    texts = [at for at in rest if columns[at] == "text"]
    # The last text wins, so a raw one must not follow its normalised form.
    if len(texts) == 2 and all(cells[texts[0]]):
        first, second = (len(re.findall(r"\d", "".join(cells[at]))) for at in texts)
        columns[texts[1]] = "unused" if first < second else "text"
    return columns


def _is_one_language(column: Sequence[str]) -> bool:
    codes = {cell.lower() for cell in column}
    return len(codes) == 1 and codes <= {"en", "ja", "jp", "ko", "yue", "zh"}


def _sampled(column: Sequence[str]) -> Sequence[str]:
    return column[:: max(len(column) // 200, 1)]


def _mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) * 2 > len(answers)


def _typical_length(column: Sequence[str]) -> float:
    return median(len(cell) for cell in column if cell)


def _recurs(column: Sequence[str]) -> bool:
    return len(set(column)) * 2 <= len(column)


def _alike(texts: Sequence[str], others: Sequence[str]) -> bool:
    """Whether one could be the normalised form of the other, which may be left empty."""
    pairs = [
        (a.lower()[:100], b.lower()[:100]) for a, b in zip(texts, others, strict=True) if a and b
    ]
    step = max(len(pairs) // 100, 1)
    return _mostly([SequenceMatcher(None, a, b).ratio() > 0.5 for a, b in pairs[::step]])


def _are_names(names: Sequence[str], texts: Sequence[str], as_in_piper: bool) -> bool:
    """Names recur and are shorter than texts. In a handful of rows, plain words will do."""
    usual = as_in_piper or all(map(str.isdecimal, names))
    plain = len(names) <= _HANDFUL and all(re.fullmatch(r"[A-Za-z0-9_.-]*", n) for n in names)
    shorter = _typical_length(names) < _typical_length(texts)
    few_words = median(len(name.split()) for name in names) <= 3
    return shorter and few_words and (_recurs(names) or (usual and plain))
