"""Clips as padded tensors."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tenuto.data.corpus import Clip
from tenuto.engine.runtime.tensors import pinned_for
from tenuto.models.clips import Origin
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, MEL_HOP, SAMPLE_RATE

# The silence at each end of a clip, which the boundary tokens stand for.
MARGIN = 5000
CPU = torch.device("cpu")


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

    `frames` stays on the host, so that choosing crops does not wait for the device.
    """

    frames: tuple[int, ...]
    waveform: Tensor
    frame_counts: Tensor
    tokens: Tensor
    token_counts: Tensor
    origin: Origin


def collate(clips: Sequence[Clip], device: torch.device = CPU) -> ClipBatch:
    """Its micro-batches are made ready for `device`, and read no file again."""
    return _batch_of(clips, [with_margins(clip) for clip in clips], device)


def _batch_of(clips: Sequence[Clip], waveforms: list[Tensor], device: torch.device) -> ClipBatch:
    def again(rows: Sequence[int]) -> Any:
        chosen = _batch_of([clips[n] for n in rows], [waveforms[n] for n in rows], device)
        return pinned_for(chosen, device)

    frames = tuple(len(waveform) // FRAME_SAMPLES for waveform in waveforms)
    seconds = sum(clip.audio.samples / SAMPLE_RATE for clip in clips)
    return ClipBatch(
        frames,
        pad_sequence(waveforms, batch_first=True),
        torch.tensor(frames),
        pad_sequence([torch.from_numpy(clip.tokens).long() for clip in clips], batch_first=True),
        torch.tensor([len(clip.tokens) for clip in clips]),
        Origin(clips, again, audio_seconds=seconds),
    )


def stretch_of_any(clips: Sequence[Clip], samples: int) -> Tensor:
    """A random stretch of at most `samples` of a random clip, as reference audio."""
    whole = with_margins(clips[random.randrange(len(clips))])
    start = random.randrange(max(len(whole) - samples, 1))
    return whole[start : start + samples]
