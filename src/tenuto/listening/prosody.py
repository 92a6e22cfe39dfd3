"""Pitch, voicing and pace, which need no trained model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tenuto.audio.files import Samples
from tenuto.audio.measures import frame_levels
from tenuto.audio.pitch import track_pitch
from tenuto.listening import SAMPLE_RATE
from tenuto.text.ipa import sounds_in
from tenuto.text.languages import UNSPACED_LANGUAGES, without_region
from tenuto.text.pronunciation import to_ipa

HOP = SAMPLE_RATE // 100
# From further than this, a base does not soon learn a speaker's pitch.
FAR_SEMITONES = 5

_RANGE_DECIBELS = 30
_SILENT_DECIBELS = -70
# A gap under 0.15 s is the closure of a stop, not a pause.
_BRIDGED_FRAMES = 15
_FEWEST_VOICED_FRAMES = 20


@dataclass(frozen=True)
class Pitch:
    """`voiced` is a share of the speech, pauses aside. The range spans its middle half.

    `core_semitones` spans the half that is nearest the median. Unlike the range, it stays near 0
    for a drone that now and then jumps to an overtone.
    """

    voiced: float
    median_hz: float | None
    range_semitones: float | None
    core_semitones: float | None = None


def speaking_frames(samples: Samples) -> NDArray[np.bool_]:
    """[samples] to a mask [samples // HOP] that leaves out the pauses and the silent ends."""
    levels = frame_levels(samples, HOP)
    speaking = np.zeros(len(levels), bool)
    if len(levels):
        floor = max(float(np.percentile(levels, 95)) - _RANGE_DECIBELS, _SILENT_DECIBELS)
        loud = np.flatnonzero(levels > floor)
        speaking[loud] = True
        gaps = np.diff(loud)
        for at in np.flatnonzero((gaps > 1) & (gaps <= _BRIDGED_FRAMES)):
            speaking[loud[at] : loud[at + 1]] = True
    return speaking


def pitch_of(clips: Sequence[Samples]) -> Pitch:
    """Each clip is [samples] at `SAMPLE_RATE`."""
    tracks = [
        track_pitch(torch.tensor(clip)[None], SAMPLE_RATE, HOP)[0].numpy()[speaking_frames(clip)]
        for clip in clips
        if len(clip) >= HOP
    ]
    hertz = np.concatenate([np.zeros(0), *tracks])
    voiced = hertz[hertz > 0]
    share = len(voiced) / max(len(hertz), 1)
    if len(voiced) < _FEWEST_VOICED_FRAMES:
        return Pitch(share, None, None)
    low, median, high = map(float, np.percentile(voiced, [25, 50, 75]))
    core = 2 * float(np.median(np.abs(12 * np.log2(voiced / median))))
    return Pitch(share, median, semitones_apart(low, high), core)


def semitones_apart(first_hz: float, second_hz: float) -> float:
    return abs(12 * float(np.log2(first_hz / second_hz)))


def speaking_rate(clips: Sequence[Samples], texts: Sequence[str], language: str) -> float | None:
    """Sounds a second, pauses aside."""
    by_letters = without_region(language) in UNSPACED_LANGUAGES
    # Among phonemes, a digit is a tone.
    spoken = texts if by_letters else [re.sub(r"\d", "", to_ipa(text, language)) for text in texts]
    sounds = sum(len(sounds_in(each)) for each in spoken)
    frames = sum(int(speaking_frames(clip).sum()) for clip in clips)
    return sounds * SAMPLE_RATE / (frames * HOP) if frames else None
