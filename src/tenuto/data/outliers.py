"""The faults that show only when a clip is compared with the others."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from tenuto.audio.measures import Measures
from tenuto.data.faults import Fault
from tenuto.data.manifest import Entry
from tenuto.text.composition import bare
from tenuto.text.espeak import espeak_voice
from tenuto.text.ipa import INLINE
from tenuto.text.languages import is_english
from tenuto.text.legibility import ROUGHLY_READ

# Sounds in a second of speech, pauses not counted.
_USUAL_PACE, _SLOWEST_PACE, _FASTEST_PACE = 14.0, 7.0, 24.0
_FEWEST_TO_COMPARE = 5
# How many times longer or shorter than its text a clip may be. Short ones vary more.
_ODD, _IMPOSSIBLE = 1.5, 2.0
_SLACK_SECONDS = 0.6
_LEVEL_DECIBELS = 12
_MOSTLY_PAUSE_SECONDS = 3.0
_SENTENCE_LETTERS = 20
# These make up about a fifth of any English text.
_ENGLISH_WORDS = re.compile("the|and|of|to|you|it|that|for|with|this|have|not|are|be|she|my|from")

_SYLLABLE_SIGNS = re.compile("[\u1200-\u137f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SILENT_SIGNS = re.compile(r"[\s!-/:-@\[-`{-~\u02b0-\u036fᵝ\u2000-\u206f\u3000-\u303f]")
# As in pinyin. Among phonemes every digit is a tone.
_TONE = re.compile(r"(?<=[a-zü])[1-6](?!\d)")


def count_sounds(text: str) -> int:
    """Roughly, from letters or [[phonemes]]. A digit or a syllable's sign stands for several."""
    text = INLINE.sub(lambda phonemes: re.sub(r"\d", "", phonemes[0]), text)
    text = _SILENT_SIGNS.sub("", _TONE.sub("", text))
    return len(text) + 4 * len(re.findall(r"\d", text)) + len(_SYLLABLE_SIGNS.findall(text))


def pace_fault(sounds: int, seconds: float, pace: float = _USUAL_PACE) -> Fault | None:
    expected = sounds / pace
    ratio = (seconds + _SLACK_SECONDS) / (expected + _SLACK_SECONDS)
    if 1 / _ODD <= ratio <= _ODD:
        return None
    return (
        "warning" if 1 / _IMPOSSIBLE <= ratio <= _IMPOSSIBLE else "error",
        "pace",
        f"its text is too {'short' if ratio > 1 else 'long'} for its audio: about {expected:.1f} s "
        f"of words in {seconds:.1f} s of sound. Check that they belong together.",
    )


def unlike_the_speaker(
    entries: Sequence[Entry], measured: Mapping[int, Measures], sounds: Mapping[int, int]
) -> Iterator[tuple[int, Fault]]:
    """Clips whose pace, level or pauses stand out. The keys are indices of `entries`."""
    groups = defaultdict(list)
    for index in measured:
        groups[entries[index].speaker].append(index)
    for group in groups.values():
        paces = [sounds[i] / measured[i].speech_seconds for i in group if i in sounds]
        pace = median(paces) if len(paces) >= _FEWEST_TO_COMPARE else _USUAL_PACE
        pace = min(max(pace, _SLOWEST_PACE), _FASTEST_PACE)
        level = median(measured[index].level for index in group)
        for index in group:
            clip = measured[index]
            if index in sounds and (fault := pace_fault(sounds[index], clip.speech_seconds, pace)):
                yield index, fault
            if (
                len(group) >= _FEWEST_TO_COMPARE
                and abs(gap := clip.level - level) > _LEVEL_DECIBELS
            ):
                way = "louder" if gap > 0 else "quieter"
                yield (
                    index,
                    ("warning", "level", f"is {abs(gap):.0f} dB {way} than most. Level it."),
                )
            pause = clip.seconds - clip.speech_seconds
            if pause > max(_MOSTLY_PAUSE_SECONDS, clip.speech_seconds * 2 / 3):
                yield index, ("warning", "pauses", f"{pause:.1f} s of it are silence. Trim it.")


def duplicates(
    entries: Sequence[Entry], measured: Mapping[int, Measures], unusable: set[int]
) -> Iterator[tuple[int, Fault]]:
    """Each repeat of the same samples. A usable clip counts as the original."""
    originals: dict[str, int] = {}
    for index in sorted(measured, key=unusable.__contains__):
        first = originals.setdefault(measured[index].digest, index)
        if first == index:
            continue
        entry, original = entries[index], entries[first]
        same = f"is a duplicate of {original.name} ({original.place})"
        if (bare(entry.spoken), entry.speaker) == (bare(original.spoken), original.speaker):
            yield index, ("warning", "duplicate", f"{same}, so it counts twice. Remove one.")
        else:
            message = f"{same}, with another text or speaker. Keep the one that is right."
            yield index, ("error", "duplicate", message)


def repeated_texts(
    entries: Sequence[Entry], measured: Mapping[int, Measures]
) -> Iterator[tuple[int, Fault]]:
    """One speaker's sentence beside different audio, as when a row was copied and not changed."""
    firsts: dict[tuple[str, str | None], int] = {}
    for index, measures in measured.items():
        entry = entries[index]
        first = firsts.setdefault((entry.spoken, entry.speaker), index)
        if measures.digest != measured[first].digest and len(entry.spoken) >= _SENTENCE_LETTERS:
            same = f"has the same text as {entries[first].name} ({entries[first].place})"
            yield index, ("warning", "duplicate", f"{same}. Correct it, unless it is a retake.")


def not_english(entries: Sequence[Entry], language: str) -> Iterator[tuple[int, Fault]]:
    """English is the default, and espeak-ng would read any text by its rules."""
    sample = entries[:: max(len(entries) // 200, 1)]
    texts = [INLINE.sub("", e.text) for e in sample if not e.phonemes and not e.token_ids]
    words = re.findall(r"[^\W\d_]+", " ".join(texts).lower())
    letters = "".join(words)
    is_foreign_script = len(letters) >= 20 and len(letters.encode()) > 1.5 * len(letters)
    common = list(filter(_ENGLISH_WORDS.fullmatch, words))
    is_foreign = len(words) >= 100 and len(common) < 0.05 * len(words)
    if is_english(language) and (is_foreign_script or is_foreign):
        message = "this and the other texts do not look like English. Give their --language."
        yield 0, ("warning", "language", message)


def roughly_read(entries: Sequence[Entry], language: str) -> Iterator[tuple[int, Fault]]:
    """For a model that reads phonemes."""
    written = (index for index, e in enumerate(entries) if not e.phonemes and not e.token_ids)
    if (flaw := ROUGHLY_READ.get(espeak_voice(language))) and (at := next(written, -1)) >= 0:
        fix = "Give a column of phonemes, or train a voice that reads letters."
        yield at, ("warning", "language", f"espeak-ng {flaw}, here and in the other texts. {fix}")


def twin_speakers(entries: Sequence[Entry]) -> Iterator[tuple[int, Fault]]:
    spellings: dict[str, str] = {}
    seen = set()
    for index, entry in enumerate(entries):
        if (name := entry.speaker) and name not in seen:
            seen.add(name)
            if (twin := spellings.setdefault(bare(name), name)) != name:
                message = f"{name!r} and {twin!r} count as two speakers. If one, spell them alike."
                yield index, ("warning", "speaker", message)
