"""Comparing each text with what Whisper hears in its audio."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from tenuto.audio.files import Samples, read_audio
from tenuto.audio.measures import Measures
from tenuto.caching import digest, remembered
from tenuto.data.faults import Fault
from tenuto.data.hearing import hear
from tenuto.data.manifest import Entry
from tenuto.data.problems import Problem
from tenuto.files import cache_folder
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.whisper import Whisper
from tenuto.terminal import with_progress
from tenuto.text.ipa import INLINE
from tenuto.text.lexicon import Lexicon
from tenuto.text.sounds import sounds_of

# A suspect differs in this share of its sounds, and in at least so many.
_SUSPECT_SHARE, _SUSPECT_SOUNDS = 0.12, 5
_NOTABLE_SHARE, _NOTABLE_SOUNDS = 0.3, 10
_ANOTHER_TEXT_SHARE, _SAME_TEXT_SHARE = 0.4, 0.25
# In nats, how much less likely Whisper finds a wrong text than its own: in all, and for each sound.
_UNLIKELY, _UNLIKELY_A_SOUND = 25, 0.6
_LONGEST_WEIGHED = 30


@dataclass(frozen=True)
class Suspect:
    """`difference` is the share of sounds that would have to change, from 0 to 1."""

    audio: str
    text: str
    heard: str
    difference: float
    problem: Problem


@dataclass(frozen=True)
class _Mismatch:
    """`owner` is the entry whose text was heard instead."""

    index: int
    heard: str
    sounds: int
    share: float
    owner: Entry | None

    def __str__(self) -> str:
        fix = "Listen, and correct the text if it is wrong."
        if other := self.owner:
            fix = f"That is the text of {other.name} ({other.place}). Put each with its own audio."
        return (
            f"its text differs by {self.share:.0%} from what Whisper hears: {self.heard!r}. {fix}"
        )


def heard_audio(entry: Entry, measures: Measures) -> Samples:
    """[samples] at `SAMPLE_RATE`"""
    return read_audio(entry.audio, SAMPLE_RATE, measures.seconds + 1)


def find_suspects(
    entries: Sequence[Entry],
    measured: Mapping[int, Measures],
    whisper: Whisper,
    language: str,
    lexicon: Lexicon,
) -> list[Suspect]:
    """Every text that may be wrong, the worst first."""
    suspects = []
    for each in _mismatches(entries, measured, whisper, language, lexicon)[0]:
        entry = entries[each.index]
        problem = Problem.at(entry.place, "warning", "transcript", f"{entry.name}: {each}")
        suspects.append(Suspect(str(entry.audio), entry.spoken, each.heard, each.share, problem))
    return suspects


def wrong_texts(
    entries: Sequence[Entry],
    measured: Mapping[int, Measures],
    whisper: Whisper,
    language: str,
    lexicon: Lexicon,
) -> Iterator[tuple[int, Fault]]:
    """An error for a text that is plainly not its clip's, and a warning for one far from it.

    Where Whisper mishears a speaker or a language throughout, it takes more to be either.
    """
    mismatches, usual = _mismatches(entries, measured, whisper, language, lexicon)
    for each in mismatches:
        entry, measures = entries[each.index], measured[each.index]
        is_notable = each.sounds >= _NOTABLE_SOUNDS and each.share >= max(_NOTABLE_SHARE, 2 * usual)
        is_another = is_notable and each.share >= _ANOTHER_TEXT_SHARE
        if each.owner or (is_another and _is_unlikely(entry, measures, each, whisper)):
            yield each.index, ("error", "transcript", str(each))
        elif is_notable:
            yield each.index, ("warning", "transcript", str(each))
    unexplained = [each for each in mismatches if not each.owner]
    if usual >= _ANOTHER_TEXT_SHARE and 2 * len(unexplained) > len(measured):
        message = (
            f"{whisper.name} hears other words in this and most clips, so their texts are not "
            "checked. Check --language, or give a larger one with --set data.whisper=small."
        )
        yield unexplained[0].index, ("warning", "language", message)


def _is_unlikely(entry: Entry, measures: Measures, mismatch: _Mismatch, whisper: Whisper) -> bool:
    """Whisper may mishear, loop or stop early, but then it finds the right text likely too."""
    if not entry.text or INLINE.search(entry.text) or measures.seconds > _LONGEST_WEIGHED:
        return False

    def weigh() -> dict[str, float]:
        texts = [mismatch.heard, entry.text.capitalize() if entry.text.isupper() else entry.text]
        heard, written = whisper.log_likelihoods(heard_audio(entry, measures), texts)
        return {"gap": heard - written}

    key = digest(measures.digest, measures.sample_rate, whisper.identity, entry.text)
    gap: float = remembered(cache_folder("heard") / f"{key}.json", weigh)["gap"]
    return gap >= max(_UNLIKELY, _UNLIKELY_A_SOUND * mismatch.sounds)


def _mismatches(
    entries: Sequence[Entry],
    measured: Mapping[int, Measures],
    whisper: Whisper,
    language: str,
    lexicon: Lexicon,
) -> tuple[list[_Mismatch], float]:
    """The worst first, and the share of sounds by which the median clip differs."""
    sounds = partial(sounds_of, language=language, lexicon=lexicon)
    written = {index: text for index in measured if (text := sounds(entries[index].spoken))}
    order = sorted(written, key=lambda index: measured[index].seconds)
    hearings = hear((heard_audio(entries[index], measured[index]) for index in order), whisper)
    texts = (each.text for each in with_progress(hearings, len(order), "Listening"))
    heard = dict(zip(order, texts, strict=True))
    said = {
        index: min(
            # Whisper writes 1465 for a year and for a count.
            [sounds(heard[index]), sounds(heard[index], normalises=False)],
            key=partial(Levenshtein.distance, text),
        )
        for index, text in written.items()
    }
    shares = {i: Levenshtein.normalized_distance(written[i], said[i]) for i in written}
    misplaced = {i: written[i] for i, share in shares.items() if share >= _ANOTHER_TEXT_SHARE}
    found = []
    for index in sorted(written, key=lambda index: -shares[index]):
        wrong, owner = Levenshtein.distance(written[index], said[index]), None
        if index in misplaced and wrong >= _SUSPECT_SOUNDS:
            scorer = Levenshtein.normalized_distance
            match = extractOne(said[index], misplaced, scorer=scorer, score_cutoff=_SAME_TEXT_SHARE)
            owner = entries[match[2]] if match else None
        if shares[index] >= _SUSPECT_SHARE and wrong >= min(_SUSPECT_SOUNDS, len(written[index])):
            found.append(_Mismatch(index, heard[index], wrong, shares[index], owner))
    return found, median(shares.values() or [0])
