"""Keeping the main speaker of the recordings."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tenuto.audio.files import Samples, read_audio
from tenuto.data.preparing.aside import clip_file, set_aside
from tenuto.data.preparing.cuts import Span
from tenuto.data.preparing.journal import Journal
from tenuto.data.preparing.metadata import Metadata
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.speaker import SpeakerModel, open_speaker_model
from tenuto.listening.voices import Voiceprint, other_voices
from tenuto.terminal import with_progress

logger = logging.getLogger(__name__)

_MOST_KNOWN_CLIPS, _LONGEST_CLIP = 40, 120


@dataclass(frozen=True)
class Turns:
    """The times at which another voice begins, and those of pieces in which two may meet."""

    starts: set[float]
    shared: set[float]


class Speakers:
    def __init__(self, settings: PrepareSettings) -> None:
        self._settings = settings

    @cached_property
    def model(self) -> SpeakerModel:
        return open_speaker_model(self._settings.speaker_model, logging.INFO)

    def turns(self, pieces: Sequence[Span], audio: Iterable[Samples]) -> Turns:
        """`audio` has each piece, as [samples] at 16 kHz."""
        if (count := len(pieces)) < 2:
            return Turns(set(), set())
        voices = [0] * count
        found = other_voices(self._prints(audio, count), self.model, recordings=[0] * count)
        for number, voice in enumerate((voice for voice in found if voice.is_sure), 1):
            for at in voice.pieces:
                voices[at] = number
        changes = {at for at in range(1, count) if voices[at] != voices[at - 1]}
        shared = {at - side for at in changes if not pieces[at].pause for side in (0, 1)}
        changes |= shared | {at + 1 for at in shared if at + 1 < count}
        return Turns({pieces[at].start for at in changes}, {pieces[at].start for at in shared})

    def keep_the_main_one(self, out: Path, journal: Journal, metadata: Metadata) -> set[str]:
        """Sets aside the new clips of others, and returns those that are only unlike the rest.

        If the dataset has clips of this speaker already, the main voice is theirs.
        """
        new = [
            (recording.fingerprint, clip.name, file)
            for recording, clip in journal.clips()
            if clip.name not in journal.transcripts and clip.name not in journal.aside
            if (file := clip_file(out, clip.name))
        ]
        if not new or self._settings.voices == "all":
            return set()
        known = metadata.files_of_the_speaker()
        known = known[:: len(known) // _MOST_KNOWN_CLIPS + 1]
        files = [*known, *(file for _, _, file in new)]
        prints = self._prints(
            (read_audio(f, SAMPLE_RATE, _LONGEST_CLIP) for f in files), len(files)
        )
        recordings, unlike = [recording for recording, _, _ in new], set()
        for voice in other_voices(prints, self.model, known=len(known), recordings=recordings):
            names = [new[at - len(known)][1] for at in voice.pieces if at >= len(known)]
            if voice.is_sure:
                set_aside(out, journal, dict.fromkeys(names, "it sounds like another speaker"))
            else:
                unlike.update(names)
        return unlike

    def _prints(self, clips: Iterable[Samples], count: int) -> list[Voiceprint]:
        prints = (Voiceprint.of(clip, self.model) for clip in clips)
        return list(with_progress(prints, count, "Telling voices apart"))
