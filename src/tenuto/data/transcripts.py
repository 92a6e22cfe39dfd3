"""Comparing each text with what Whisper hears in its audio."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from tenuto.audio.files import read_audio
from tenuto.audio.measures import Measures
from tenuto.caching import digest, recall, store
from tenuto.data.manifest import Entry
from tenuto.data.problems import Problem
from tenuto.files import cache_folder
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.whisper import Whisper
from tenuto.terminal import with_progress
from tenuto.text.ipa import sounds_in
from tenuto.text.languages import UNSPACED_LANGUAGES
from tenuto.text.lexicon import Lexicon
from tenuto.text.pronunciation import to_ipa

# A suspect differs in this share of its sounds, and in at least so many.
_SUSPECT_SHARE, _SUSPECT_SOUNDS = 0.12, 5
_ANOTHER_TEXT_SHARE = 0.4


@dataclass(frozen=True)
class Suspect:
    """`difference` is the share of sounds that would have to change, from 0 to 1."""

    audio: str
    text: str
    heard: str
    difference: float
    problem: Problem


def find_suspects(
    entries: Sequence[Entry],
    measured: Mapping[int, Measures],
    whisper: Whisper,
    language: str,
    lexicon: Lexicon,
) -> list[Suspect]:
    """The worst first. Sounds are compared, so "15th" equals "fifteenth", and "to" "too"."""

    def sounds(text: str, normalises: bool = True) -> str:
        by_letters = whisper.language in UNSPACED_LANGUAGES
        spoken = text if by_letters else to_ipa(text, language, lexicon, normalises)
        return sounds_in(spoken)

    written = {index: sounds(entries[index].spoken) for index in measured}
    heard = dict(with_progress(_hear(entries, measured, whisper), len(measured), "Listening"))
    said = {
        index: min(
            # Whisper writes 1465 for a year and for a count.
            [sounds(text), sounds(text, normalises=False)],
            key=partial(Levenshtein.distance, written[index]),
        )
        for index, text in heard.items()
    }
    differences = {
        index: share
        for index in measured
        if (share := Levenshtein.normalized_distance(written[index], said[index])) >= _SUSPECT_SHARE
        and Levenshtein.distance(written[index], said[index])
        >= min(_SUSPECT_SOUNDS, len(written[index]))
    }
    misplaced = {i: written[i] for i, share in differences.items() if share >= _ANOTHER_TEXT_SHARE}
    suspects = []
    for index in sorted(differences, key=lambda index: -differences[index]):
        entry, fix = entries[index], "Listen, and correct the text if it is wrong."
        if index in misplaced and (
            match := extractOne(
                said[index], misplaced, scorer=Levenshtein.normalized_distance, score_cutoff=0.25
            )
        ):
            other = entries[match[2]]
            fix = f"That is the text of {other.name} ({other.place}). Put each with its own audio."
        message = (
            f"{entry.name}: its text differs by {differences[index]:.0%} from what Whisper hears: "
            f"{heard[index]!r}. {fix}"
        )
        problem = Problem.at(entry.place, "warning", "transcript", message)
        suspects.append(
            Suspect(str(entry.audio), entry.spoken, heard[index], differences[index], problem)
        )
    return suspects


def _hear(
    entries: Sequence[Entry], measured: Mapping[int, Measures], whisper: Whisper
) -> Iterator[tuple[int, str]]:
    """What was heard is cached, so a second check, after corrections, is quick."""
    folder, waiting = cache_folder("heard"), []
    for index, measures in measured.items():
        key = digest(measures.digest, measures.sample_rate, whisper.name, whisper.language)
        path = folder / f"{key}.json"
        if known := recall(path):
            yield index, known["text"]
        else:
            waiting.append((index, path))
    waiting.sort(key=lambda item: measured[item[0]].seconds)
    for start in range(0, len(waiting), whisper.batch_size):
        batch = waiting[start : start + whisper.batch_size]
        clips = [
            read_audio(entries[i].audio, SAMPLE_RATE, measured[i].seconds + 1) for i, _ in batch
        ]
        for (index, path), heard in zip(batch, whisper.transcribe(clips), strict=True):
            store(path, {"text": heard.text})
            yield index, heard.text
