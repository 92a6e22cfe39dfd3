"""A padded batch of clips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.engine.runtime.tensors import pinned_for
from tenuto.models.clips import Origin
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training.extension import speaker_id
from tenuto.nn.sequences import rounded_up

_LEAST_STEP = 32


@dataclass(frozen=True)
class ClipBatch:
    """`tokens`: [batch, tokens]. `waveform`: [batch, margin + samples + margin].

    Each clip has its own reflected margins, so its spectrogram is the same in any batch. The
    other tensors are [batch]. `indices` tells the collator's clips apart, and stays on the host.
    """

    tokens: Tensor
    token_counts: Tensor
    waveform: Tensor
    frame_counts: Tensor
    speaker_ids: Tensor
    indices: tuple[int, ...]
    origin: Origin


def length_for(device: torch.device, length: int) -> int:
    """What frames or tokens are padded to. A GPU plans each convolution anew for each length."""
    return length if device.type == "cpu" else rounded_up(length, _LEAST_STEP)


def padded(rows: Sequence[Tensor], device: torch.device) -> Tensor:
    """Rows of [length] as one zero-padded [batch, a length for `device`]."""
    batch = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)
    return F.pad(batch, (0, length_for(device, batch.shape[1]) - batch.shape[1]))


class Collator:
    """Makes batches of its clips, of rounded lengths if `device` is a GPU.

    Where only a crop of each clip is trained on, only its `most_frames` count.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        spec: VoiceSpec,
        fewest_frames: int,
        device: torch.device,
        most_frames: float = math.inf,
    ) -> None:
        self._indices = {clip: index for index, clip in enumerate(clips)}
        self._spec = spec
        self._audio = spec.audio
        self._fewest_frames, self._most_frames = fewest_frames, most_frames
        self._device = device

    def __call__(self, clips: Sequence[Clip]) -> ClipBatch:
        hop, margin = self._audio.hop_size, self._audio.margin
        frame_counts = [clip.frames for clip in clips]
        width = length_for(self._device, max(*frame_counts, self._fewest_frames)) * hop + 2 * margin
        # Filled through NumPy: torch would start a team of threads beside the step's own.
        waveform = np.zeros((len(clips), width), np.float32)
        for row, clip in zip(waveform, clips, strict=True):
            length = clip.frames * hop + 2 * margin
            row[:length] = np.pad(clip.audio.read(), margin, mode="reflect")[:length]
        return ClipBatch(
            padded([torch.from_numpy(clip.tokens).long() for clip in clips], self._device),
            torch.tensor([len(clip.tokens) for clip in clips]),
            torch.from_numpy(waveform),
            torch.tensor(frame_counts),
            torch.tensor([speaker_id(self._spec, clip) for clip in clips]),
            tuple(self._indices[clip] for clip in clips),
            self._origin(clips),
        )

    def _origin(self, clips: Sequence[Clip]) -> Origin:
        frames = sum(min(clip.frames, self._most_frames) for clip in clips)
        return Origin(
            clips,
            lambda rows: pinned_for(self([clips[row] for row in rows]), self._device),
            tokens=sum(len(clip.tokens) for clip in clips),
            frames=frames,
            audio_seconds=frames * self._audio.hop_size / self._audio.sample_rate,
        )
