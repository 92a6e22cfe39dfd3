"""Telling a word that was misread from one that Whisper only misheard."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from tenuto.audio.files import Samples
from tenuto.data.preparing.script.reading import Script
from tenuto.listening.whisper import Heard, Whisper
from tenuto.text.composition import bare

_ANOTHER_TEXT = 0.4
# How much less likely, in nats, Whisper finds the script's words than its own. Words that it
# mishears stay under these, and most that were exchanged or left out pass them.
_DOUBTFUL = 5.0
# By the number of sounds that differ: a weak "of" is easily missed.
_MISREAD = {2: 18.0, 3: 13.0, 4: 9.0}
# A name or a number may be spelled in a way that Whisper would never think of.
_SOUNDS_ALIKE, _MISREAD_IF_ODD, _LONGEST_COMMON_WORD = 0.6, 26.0, 7


@dataclass(frozen=True)
class Difference:
    """`is_misread` where it is too plain to be Whisper's fault."""

    written: str
    heard: str
    is_misread: bool

    def __str__(self) -> str:
        if not self.written:
            return f"Whisper hears {self.heard!r}, which is not in the script"
        if not self.heard:
            return f"Whisper does not hear {self.written!r}"
        return f"Whisper hears {self.heard!r} where the script has {self.written!r}"


def differences(
    text: str, heard: Heard, clip: Samples, script: Script, whisper: Whisper
) -> Iterator[Difference]:
    """Between the script's `text` and what is said in `clip`, [samples] at 16 kHz."""
    whole = script.as_sounds(text), script.as_sounds(heard.text)
    if Levenshtein.distance(*whole) <= 1:
        return
    written, said = _words(text), _words(heard.text)
    changes = list(_changes(written, said))
    if Levenshtein.normalized_distance(*whole) >= _ANOTHER_TEXT:
        changes = [(slice(None), slice(None))]
    found, variants = [], []
    for in_script, in_speech in changes:
        pair = "".join(written[in_script]), "".join(said[in_speech])
        sounds = script.as_sounds(pair[0]), script.as_sounds(pair[1])
        wrong = Levenshtein.distance(*sounds)
        is_odd = all(pair) and _is_a_name_or_number(pair[0], opens=not in_script.start)
        is_odd = is_odd and in_script != slice(None)
        if wrong > 1 and not (is_odd and wrong < _SOUNDS_ALIKE * max(map(len, sounds))):
            # All else stays as Whisper wrote it, so that its commas and capitals do not count.
            variant = said.copy()
            variant[in_speech] = written[in_script]
            variants.append("".join(variant).strip())
            least = _MISREAD[min(wrong, max(_MISREAD))]
            found.append((pair, _MISREAD_IF_ODD if is_odd else least))
    if not found:
        return
    own, *others = whisper.log_likelihoods(clip, ["".join(said).strip(), *variants])
    for (pair, least), likelihood in zip(found, others, strict=True):
        if (gap := own - likelihood) >= _DOUBTFUL or not pair[0]:
            yield Difference(pair[0].strip(" ,.;:"), pair[1].strip(" ,.;:"), gap >= least)


def _is_a_name_or_number(words: str, opens: bool) -> bool:
    """The first word of a clip has a capital anyway, so only a long one counts."""
    is_short = opens and len(words.split()[0]) <= _LONGEST_COMMON_WORD
    return any(
        each.isdigit() or each.isupper() for each in words[:is_short].lower() + words[is_short:]
    )


def _words(text: str) -> list[str]:
    """Each with the marks and the space after it. A hyphen parts words as a space does."""
    return re.findall(r"\W*?(?:[\u3040-\u9fff]|\w+(?:['’,.]\w+)*)\W*", f"{text} ")


def _changes(written: list[str], said: list[str]) -> Iterator[tuple[slice, slice]]:
    """The stretches between the words that both have."""
    at = (0, 0)
    edits = Levenshtein.editops(list(map(bare, written)), list(map(bare, said)))
    for block in edits.as_matching_blocks():
        if at != (block.a, block.b):
            yield slice(at[0], block.a), slice(at[1], block.b)
        at = block.a + block.size, block.b + block.size
