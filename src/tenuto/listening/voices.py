"""Sorting pieces of speech by who speaks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.files import Samples
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.prosody import HOP, pitch_of, semitones_apart, speaking_frames
from tenuto.listening.speaker import SpeakerModel
from tenuto.listening.timbre import Timbre, whitened_means

# The squared distances at which another voice begins. CAM++'s is a cosine of 0.45.
_TRAINED_RADIUS, _CEPSTRAL_RADIUS = 1.1, 5.5
_MOST_VOICES, _MOST_SEEDS = 12, 300
# In seconds of speech. Less says too little about a voice.
_LEAST_OF_A_SEED, _LEAST_OF_A_VOICE, _LEAST_TO_DOUBT = 0.7, 1.2, 2.5
_STRANGERS_LIKENESS, _TURNS_OF_A_GUEST = 0.45, 3
# In semitones, and in semitones times seconds.
_OTHER_PITCH, _PITCH_SLACK = 3.5, 8.0


@dataclass(frozen=True)
class Voiceprint:
    """`seconds` leaves out the pauses. `hertz` is the median pitch."""

    embedding: Tensor
    seconds: float
    hertz: float | None

    @classmethod
    def of(cls, samples: Samples, model: SpeakerModel) -> "Voiceprint":
        """[samples] at 16 kHz."""
        seconds = int(speaking_frames(samples).sum()) * HOP / SAMPLE_RATE
        return cls(model.embed([samples])[0], seconds, pitch_of([samples]).median_hz)


@dataclass(frozen=True)
class OtherVoice:
    """`pieces` are places in the list. Unless it `is_sure`, it may be only another room."""

    pieces: list[int]
    is_sure: bool


def other_voices(
    prints: Sequence[Voiceprint],
    model: SpeakerModel,
    *,
    known: int = 0,
    recordings: Sequence[object] = (),
) -> list[OtherVoice]:
    """All voices but the main one: that of the first `known` pieces, else the one heard longest.

    `recordings` tell which of the last pieces follow each other in one recording.
    """
    if len(prints) < 2:
        return []
    embeddings = torch.stack([each.embedding for each in prints])
    seconds = torch.tensor([float(each.seconds) for each in prints]).clamp(min=0.05)
    is_trained = not isinstance(model, Timbre)
    points = embeddings if is_trained else whitened_means(embeddings).float()
    labels = _labels(points, seconds, is_trained)
    main = int(labels[: known or None].bincount(seconds[: known or None]).argmax())
    own = (labels == main).nonzero()[:, 0].tolist()
    found = []
    for label in set(labels.tolist()) - {main}:
        pieces = (labels == label).nonzero()[:, 0].tolist()
        if is_trained:
            found.append(OtherVoice(pieces, is_sure=True))
        elif model.likeness(embeddings[pieces], embeddings[own]) < _STRANGERS_LIKENESS:
            # Cepstra also hear the room. But no room changes a pitch, or takes turns to speak.
            guest, host = [prints[at] for at in pieces], [prints[at] for at in own]
            is_long = seconds[pieces].sum() >= _LEAST_TO_DOUBT
            takes_turns = _turns(labels.tolist(), recordings, main, label) >= _TURNS_OF_A_GUEST
            is_sure = _differ_in_pitch(guest, host) or bool(is_long and takes_turns)
            found += [OtherVoice(pieces, is_sure)] if is_sure or is_long else []
    return found


def _labels(points: Tensor, seconds: Tensor, on_a_sphere: bool) -> Tensor:
    """[pieces, channels] to the number of each piece's voice. The densest voice is found first."""
    radius = _TRAINED_RADIUS if on_a_sphere else _CEPSTRAL_RADIUS
    # A short piece strays further from its voice's centre.
    reach = radius * (1 + 0.3 / seconds**2)
    centres, free = points[:0], torch.ones(len(points), dtype=torch.bool)
    for _ in range(_MOST_VOICES):
        seeds = (free & (seconds >= _LEAST_OF_A_SEED)).nonzero()[:, 0]
        if not len(seeds):
            break
        seeds = seeds[:: len(seeds) // _MOST_SEEDS + 1]
        near = (torch.cdist(points[seeds], points).square() < radius) & free
        members = near[(near * seconds).sum(1).argmax()]
        for _ in range(3):
            centre = (seconds * members) @ points / (seconds * members).sum()
            centre = F.normalize(centre, dim=0) if on_a_sphere else centre
            distances = (points - centre).square().sum(1)
            members = free & (distances < radius)
        if seconds[members].sum() < _LEAST_OF_A_VOICE:
            break
        # The fringe of a voice that was found before is no voice of its own.
        if ((centres - centre).square().sum(1) >= radius).all():
            centres = torch.cat([centres, centre[None]])
        free &= distances >= reach
    if not len(centres):
        return torch.zeros(len(points), dtype=torch.long)
    distances = torch.cdist(points, centres).square()
    return distances.argmin(1) * (distances[:, 0] > radius / 2)


def _differ_in_pitch(*voices: Sequence[Voiceprint]) -> bool:
    """Two voices. One person's pitch strays far for a second, and hardly for a minute."""
    first, second = map(_median_pitch, voices)
    slack = sum(_PITCH_SLACK / max(sum(each.seconds for each in voice), 0.1) for voice in voices)
    return bool(first and second) and semitones_apart(first, second) >= _OTHER_PITCH + slack


def _median_pitch(prints: Sequence[Voiceprint]) -> float:
    """0 where none is voiced."""
    voiced = sorted((each.hertz, each.seconds) for each in prints if each.hertz)
    passed = np.cumsum([seconds for _, seconds in voiced])
    return voiced[int(np.searchsorted(passed, passed[-1] / 2))][0] if voiced else 0.0


def _turns(labels: Sequence[int], recordings: Sequence[object], main: int, guest: int) -> int:
    """How often the guest speaks right after the main voice."""
    latest = zip(labels[len(labels) - len(recordings) :], recordings, strict=True)
    return sum(
        (before, after) == (main, guest) and first == second
        for (before, first), (after, second) in pairwise(latest)
    )
