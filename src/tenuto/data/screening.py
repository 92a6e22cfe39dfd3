"""Which clips a model can train on, and why not the others."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from statistics import fmean

from tenuto.audio.decoding import AudioError
from tenuto.audio.measures import Measures
from tenuto.data import outliers
from tenuto.data.cache import RefusedTextsError
from tenuto.data.faults import Fault, audio_faults, text_faults, token_faults
from tenuto.data.listening import heard_faults
from tenuto.data.manifest import Entry, Listing
from tenuto.data.problems import Problem
from tenuto.data.rules import ClipRules, Tokens
from tenuto.data.settings import DataSettings
from tenuto.data.threads import mapped_ahead, threads_for_audio
from tenuto.terminal import with_progress

_FILES_A_TASK = 16


@dataclass(frozen=True)
class _Unreadable:
    """An `AudioError` without its traceback, which would keep the samples alive."""

    fault: Fault
    seconds: float | None


@dataclass
class Screening:
    """Numbers are indices of the listing's entries. `measured` has all that could be decoded.

    `lost` has the clips and seconds that each kind of error costs. A clip counts under its first
    error, and with the mean length where its own is unknown.
    """

    problems: list[Problem] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    measured: dict[int, Measures] = field(default_factory=dict)
    phonemes: Counter[str] = field(default_factory=Counter)
    lost: dict[str, tuple[int, float]] = field(default_factory=dict)

    @property
    def kept_seconds(self) -> float:
        return sum(self.measured[index].seconds for index in self.kept)

    @property
    def lost_share(self) -> float:
        lost = sum(seconds for _, seconds in self.lost.values())
        return lost / (lost + self.kept_seconds) if self.kept else 1.0


def screen(
    listing: Listing,
    rules: ClipRules,
    settings: DataSettings,
    examine: Callable[[Path], Measures],
    on_tokens: Callable[[int, Tokens], None] = lambda index, tokens: None,
) -> Screening:
    """`examine` runs on several threads, and raises `AudioError` for a file of no use."""
    entries, result = listing.entries, Screening()
    first_errors: dict[int, str] = {}
    seconds: dict[int, float | None] = {}
    sounds: dict[int, int] = {}
    phonemes: dict[int, str] = {}

    def report(index: int, fault: Fault) -> None:
        severity, kind, message = fault
        if kind in settings.keep:
            severity = "warning"
        if severity == "error":
            first_errors.setdefault(index, kind)
        entry = entries[index]
        result.problems.append(Problem.at(entry.place, severity, kind, f"{entry.name}: {message}"))

    # Text first: a wrong language is refused before any audio is read.
    all_tokens = _tokenised(entries, rules)
    examined = _examine_all([entry.audio for entry in entries], examine)
    for index, (entry, tokens, found) in enumerate(zip(entries, all_tokens, examined, strict=True)):
        seconds[index] = found.seconds
        measures = found if isinstance(found, Measures) else None
        faults = (
            [found.fault]
            if isinstance(found, _Unreadable)
            else [*audio_faults(found, rules.sample_rate)]
        )
        if measures and not any(kind == "silent" for _, kind, _ in faults):
            result.measured[index] = measures
        faults += [*text_faults(entry, rules), *token_faults(tokens, measures, rules)]
        for fault in faults:
            report(index, fault)
        if isinstance(tokens, Tokens):
            on_tokens(index, tokens)
            phonemes[index] = "".join(tokens.phonemes)
            spoken = f"[[{phonemes[index]}]]" if phonemes[index] else entry.spoken
            if count := outliers.count_sounds(spoken):
                sounds[index] = count
    for index, fault in outliers.unlike_the_speaker(entries, result.measured, sounds):
        report(index, fault)
    for index, fault in chain(
        outliers.duplicates(entries, result.measured, set(first_errors)),
        outliers.repeated_texts(entries, result.measured),
        outliers.twin_speakers(entries),
        outliers.not_english(entries, rules.language),
        outliers.roughly_read(entries, rules.language) if any(phonemes.values()) else (),
    ):
        report(index, fault)
    # A text that does not fit its clip's length may be another clip's, which listening can tell.
    audible = {i: m for i, m in result.measured.items() if first_errors.get(i, "pace") == "pace"}
    for index, fault in heard_faults(entries, audible, rules.language, settings):
        report(index, fault)

    result.kept = [index for index in range(len(entries)) if index not in first_errors]
    for index in result.kept:
        result.phonemes.update(phonemes[index])
    losses = [(kind, seconds[index]) for index, kind in first_errors.items()]
    orphaned = iter(_examine_all([audio for _, audio in listing.unread if audio], examine))
    for problem, audio in listing.unread:
        result.problems.append(problem)
        losses.append((problem.kind, next(orphaned).seconds if audio else None))
    mean = fmean([each.seconds for each in result.measured.values()] or [0])
    for kind, length in losses:
        clips, total = result.lost.get(kind, (0, 0.0))
        result.lost[kind] = clips + 1, total + (length or mean)
    result.problems.sort(key=lambda problem: (problem.file, problem.line))
    return result


def _tokenised(entries: Sequence[Entry], rules: ClipRules) -> Iterator[Tokens | str]:
    """The work that all entries share is done before this returns."""
    try:
        tokens = iter(rules.tokenise(entries))
        return chain(list(islice(tokens, 1)), tokens)
    except RefusedTextsError as error:
        reasons = [
            None if e.phonemes or e.token_ids else error.reasons.get(e.text) for e in entries
        ]
        if not any(reasons):
            raise
    others = _tokenised([e for e, why in zip(entries, reasons, strict=True) if not why], rules)
    return (reason or next(others) for reason in reasons)


def _examine_all(
    paths: Sequence[Path], examine: Callable[[Path], Measures]
) -> list[Measures | _Unreadable]:
    def attempt(path: Path) -> Measures | _Unreadable:
        try:
            return examine(path)
        except AudioError as error:
            message = str(error).removeprefix(f"{path} ")
            return _Unreadable(("error", error.kind, message), error.seconds)

    threads = threads_for_audio()
    tasks = (paths[at : at + _FILES_A_TASK] for at in range(0, len(paths), _FILES_A_TASK))
    done = mapped_ahead(lambda some: list(map(attempt, some)), tasks, threads, ahead=2 * threads)
    return list(with_progress(chain.from_iterable(done), len(paths), "Reading audio"))
