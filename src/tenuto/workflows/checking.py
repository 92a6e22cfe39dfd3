"""Checking a dataset as `train` would take it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenuto.data.cache import examine
from tenuto.data.coverage import phoneme_coverage
from tenuto.data.manifest import note_unlisted_audio, read_listing
from tenuto.data.prompting.sufficiency import sufficiency_of
from tenuto.data.report import DataReport, UsableClip
from tenuto.data.screening import screen
from tenuto.data.transcripts import find_suspects
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors
from tenuto.listening.whisper import Whisper
from tenuto.models.settings import nested
from tenuto.text.lexicon import read_lexicon
from tenuto.workflows.base_choice import AUTO, nearest_base
from tenuto.workflows.requests import first_request, given_settings


@explaining_file_errors()
def check(
    data: str | Path,
    *,
    model: str | None = None,
    preset: str | None = None,
    base: str | Path | None = None,
    language: str | None = None,
    transcripts: bool = False,
    whisper: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> DataReport:
    """Every problem of `data`, for the run that `train` would begin with the same arguments.

    With `transcripts`, every text that differs from what the model `whisper` hears is ranked.
    A manifest that is ambiguous, or cannot be read at all, raises `InputError`.
    """
    if whisper is not None and not transcripts:
        raise InputError("whisper: it is used only to compare texts. Add --transcripts.")
    named = {"model": model, "preset": preset, "base": base and str(base), "language": language}
    given = given_settings(named, nested(settings or {}), config)
    nearest = nearest_base(Path(data), given) if given.get("base") == AUTO else None
    if nearest:
        given["base"] = nearest.source
    family, request = first_request(Path(data), given, nearest)
    if family.clip_rules is None:
        raise InputError(f"model: {family.name} states no rules for clips. Choose another.")
    rules, chosen = family.clip_rules(request)
    device = given.get("device", "auto")
    listener = Whisper(rules.language, whisper, device, quick=True) if transcripts else None
    listing = read_listing(Path(data), chosen, rules.language)
    note_unlisted_audio(listing)
    found = screen(listing, rules, chosen, lambda path: examine(path, chosen.max_seconds)[1])

    suspects = None
    if listener:
        lexicon = read_lexicon(chosen.lexicon, rules.language)
        suspects = find_suspects(listing.entries, found.measured, listener, rules.language, lexicon)
    # A suspect's own warning replaces the quick one, and adds nothing to an error.
    closer = {(s.problem.file, s.problem.line): s.problem for s in suspects or ()}
    problems = []
    for problem in found.problems:
        if problem.kind == "transcript" and problem.severity == "error":
            closer.pop((problem.file, problem.line), None)
        if problem.kind != "transcript" or (problem.file, problem.line) not in closer:
            problems.append(problem)
    kept = ((listing.entries[index], found.measured[index]) for index in found.kept)
    clips = [
        UsableClip(
            str(entry.audio), entry.text or entry.phonemes or "", entry.speaker, audio.seconds
        )
        for entry, audio in kept
    ]
    amounts = [(clip.text, clip.speaker, clip.seconds) for clip in clips]
    return DataReport(
        clips=clips,
        problems=[*problems, *closer.values()],
        lost=found.lost,
        trainable=bool(found.kept) and found.lost_share <= chosen.max_left_out,
        coverage=phoneme_coverage(found.phonemes, rules.language),
        suspects=suspects,
        sufficiency=sufficiency_of(amounts, rules.language) if clips else None,
    )
