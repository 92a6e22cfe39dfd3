"""Clips as padded tensors."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tenuto.data.corpus import Clip
from tenuto.models.clips import by_speaker, speaker_of
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, MEL_HOP, SAMPLE_RATE

# The silence at each end of a clip, which the boundary tokens stand for.
MARGIN = 5000


def frames_of(samples: int) -> int:
    """The frames of a clip of so many samples, with its margins."""
    return (1 + (samples + 2 * MARGIN) // MEL_HOP) // 2


def with_margins(clip: Clip) -> Tensor:
    """[frames x 600] samples."""
    samples = torch.from_numpy(clip.audio.read())
    return F.pad(samples, (MARGIN, frames_of(len(samples)) * FRAME_SAMPLES - len(samples) - MARGIN))


@dataclass(frozen=True)
class ClipBatch:
    """`waveform`: [batch, frames x 600]. `tokens`: [batch, tokens]. The counts: [batch].

    The tuples stay on the host, so that choosing crops does not wait for the device.
    """

    names: tuple[str, ...]
    speakers: tuple[str, ...]
    seconds: tuple[float, ...]
    frames: tuple[int, ...]
    token_lengths: tuple[int, ...]
    waveform: Tensor
    frame_counts: Tensor
    tokens: Tensor
    token_counts: Tensor

    def counts(self) -> dict[str, float]:
        return {"items": len(self.names), "audio_seconds": sum(self.seconds)}

    def select(self, rows: Sequence[int]) -> "ClipBatch":
        frames = tuple(self.frames[row] for row in rows)
        lengths = tuple(self.token_lengths[row] for row in rows)
        return ClipBatch(
            tuple(self.names[row] for row in rows),
            tuple(self.speakers[row] for row in rows),
            tuple(self.seconds[row] for row in rows),
            frames,
            lengths,
            self.waveform[list(rows), : max(frames) * FRAME_SAMPLES],
            self.frame_counts[list(rows)],
            self.tokens[list(rows), : max(lengths)],
            self.token_counts[list(rows)],
        )


def collate(clips: Sequence[Clip]) -> ClipBatch:
    frames = tuple(frames_of(clip.audio.samples) for clip in clips)
    lengths = tuple(len(clip.tokens) for clip in clips)
    return ClipBatch(
        tuple(clip.name for clip in clips),
        tuple(map(speaker_of, clips)),
        tuple(clip.audio.samples / SAMPLE_RATE for clip in clips),
        frames,
        lengths,
        pad_sequence([with_margins(clip) for clip in clips], batch_first=True),
        torch.tensor(frames),
        pad_sequence([torch.from_numpy(clip.tokens).long() for clip in clips], batch_first=True),
        torch.tensor(lengths),
    )


class SpeakerClips:
    """The training clips of each speaker, to draw reference audio from."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.by_speaker = by_speaker(clips)

    def draw(self, speaker: str, samples: int) -> Tensor:
        """A random stretch of at most `samples` of a random clip."""
        clips = self.by_speaker[speaker]
        whole = with_margins(clips[random.randrange(len(clips))])
        start = random.randrange(max(len(whole) - samples, 1))
        return whole[start : start + samples]
