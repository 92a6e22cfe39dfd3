"""The faults that one clip shows by itself, in its audio or in its text."""

import re
from collections.abc import Iterator

from tenuto.audio.files import resampled_length
from tenuto.audio.measures import LOUD_EDGE, Measures
from tenuto.audio.noise import needs_cleaning
from tenuto.data.manifest import Entry
from tenuto.data.problems import Severity
from tenuto.data.rules import ClipRules, Tokens
from tenuto.text.front_end import describe_symbols
from tenuto.text.ipa import INLINE, looks_like_ipa
from tenuto.text.languages import without_region
from tenuto.text.readings import numbers_in

# A severity, a kind, and a message that ends in the fix.
Fault = tuple[Severity, str, str]

_SILENT_DBFS = -60
CLIPPED_AUDIBLY, _CLIPPED_BADLY = 0.0002, 0.01
# A limiter piles samples up too: 0.15% of them in one clip of LJSpeech.
PILED_AUDIBLY = 0.002
# In dB from the speech level.
_STEADY = -6
_NARROW = 0.8

# UTF-8 that was opened in a code page and saved again, lost letters, a spreadsheet's error,
# a program's escapes, or its word for an empty cell.
_GARBLED = re.compile(
    r"[ÃÂÐÑ][\x80-\xbf]|â€|√[^\0-\x7f]|‚Ä|\ufffd|[\0-\x08\x0e-\x1f]|^#(?:NAME\?|REF!|VALUE!|N/A)"
    r"|\\(?:u[0-9a-f]{4}|x[0-9a-f]{2}|[nrt,;|'\"])|&(?:amp|quot|apos|nbsp|[lg]t|#\d+);"
    r"|^(?:nan|NaN|NULL|N/A)$"
)
_ANNOTATION = re.compile(r"\[[^\[\]]{1,30}\]|<[^<>]{1,30}>|\{[^{}]{1,60}\}")
# These write ə, ɛ or ɔ as letters.
_ALPHABETS_WITH_IPA = ("ak", "az", "bm", "ee", "ff", "ha", "kab", "ln", "tw", "yo")


def audio_faults(measures: Measures, sample_rate: int) -> Iterator[Fault]:
    """`sample_rate` is the model's."""
    if measures.level < _SILENT_DBFS:
        yield "error", "silent", f"is silent, at {measures.level:.0f} dBFS. Record it again."
        return
    if (share := measures.clipped_share) >= CLIPPED_AUDIBLY:
        severity: Severity = "error" if share >= _CLIPPED_BADLY else "warning"
        yield severity, "clipped", f"{share:.2%} of it is clipped. Record it with less gain."
    elif (share := measures.piled_share) >= PILED_AUDIBLY:
        yield (
            "warning",
            "clipped",
            f"about {share:.1%} of it was clipped before it was resampled or compressed. "
            "Record it with less gain.",
        )
    if measures.floor > _STEADY:
        yield "warning", "noise", "is as steady as noise or a tone. Listen whether it has speech."
    if needs_cleaning(measures.noise):
        yield (
            "warning",
            "noisy",
            f"has noise {measures.noise:.0f} dB below the speech. `train` cleans a copy, unless "
            "data.denoise is false. A quieter room gives a better voice.",
        )
    loud = max(LOUD_EDGE, measures.floor + 10)
    levels = {"start": measures.start, "end": measures.end}
    if edges := " and ".join(edge for edge, level in levels.items() if level > loud):
        yield "warning", "edge", f"speech is cut off at its {edges}. Cut it again, in a pause."
    if measures.sample_rate < _NARROW * sample_rate:
        yield (
            "warning",
            "upsampled",
            f"will be upsampled from {measures.sample_rate} to {sample_rate} Hz, and sound dull. "
            "Use a recording at a higher rate.",
        )
    elif measures.bandwidth < _NARROW * min(measures.sample_rate, sample_rate) / 2:
        yield (
            "warning",
            "upsampled",
            f"has no sound above {measures.bandwidth / 1000:.1f} kHz, so it was upsampled or "
            "heavily compressed. Use the original recording.",
        )


def text_faults(entry: Entry, rules: ClipRules) -> Iterator[Fault]:
    if entry.token_ids:
        return
    if entry.phonemes:
        if entry.phonemes.isascii() and re.search(r"[A-Z]| \w+ \w", entry.phonemes):
            yield "error", "ipa", "has words where other rows have phonemes. Write it in IPA."
        return
    text = INLINE.sub(" ", entry.text)
    if garbled := _GARBLED.search(text):
        yield "error", "garbled", f"its text is garbled at {garbled[0]!r}. Type it again."
    elif looks_like_ipa(text, without_region(rules.language) not in _ALPHABETS_WITH_IPA):
        fix = "Put it in [[ ]], or call its column phonemes."
        yield "error", "ipa", f"its text is IPA, which would be spelled out. {fix}"
    if numbers := list(dict.fromkeys(numbers_in(text, rules.language)))[:5]:
        readings = ((number, rules.spoken_form(number)) for number in numbers)
        shown = ", ".join(f"{n} is read as {said}" if said else n for n, said in readings)
        yield "warning", "digits", f"has digits: {shown}. Write them as they were spoken."
    if note := _ANNOTATION.search(text):
        yield "warning", "annotation", f"{note[0]!r} would be read out. Remove it if it is a note."
    if text.startswith('"') and text.count('"') % 2:
        yield (
            "warning",
            "quotation",
            "has an unclosed quotation mark. It is kept as text, but other tools would swallow "
            "the next rows. Close or remove it.",
        )


def token_faults(
    tokens: Tokens | str, measures: Measures | None, rules: ClipRules
) -> Iterator[Fault]:
    if isinstance(tokens, str):
        yield "error", "text", tokens
        return
    if tokens.lacking:
        yield (
            "warning",
            "symbols",
            f"the base lacks {describe_symbols(tokens.lacking)}, which training must learn from "
            "nothing. Check the text and --language.",
        )
    if measures is not None:
        samples = resampled_length(measures.samples, measures.sample_rate, rules.sample_rate)
        if reason := rules.objection(len(tokens.ids), samples):
            yield "error", "limits", reason
