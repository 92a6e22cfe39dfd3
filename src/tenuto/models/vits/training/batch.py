"""A padded batch of clips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.models.clips import Origin
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training.extension import speaker_id

# cuDNN plans each convolution anew for each length, so frames and tokens are rounded up.
GPU_LENGTH_STEPS = (32, 16)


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


def padded(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Rows of [length] as one zero-padded [batch, length], and their lengths [batch]."""
    lengths = torch.tensor([len(row) for row in rows])
    return torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True), lengths


class Collator:
    """Makes batches of its clips, of rounded lengths for a CUDA `device`.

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
        self.length_steps = GPU_LENGTH_STEPS if device.type == "cuda" else (1, 1)

    def __call__(self, clips: Sequence[Clip]) -> ClipBatch:
        hop, margin = self._audio.hop_size, self._audio.margin
        frame_counts = [clip.frames for clip in clips]
        frame_step, token_step = self.length_steps
        frames = max(*frame_counts, self._fewest_frames)
        width = (frames + -frames % frame_step) * hop + 2 * margin
        # Filled through NumPy: torch would start a team of threads beside the step's own.
        waveform = np.zeros((len(clips), width), np.float32)
        for row, clip in zip(waveform, clips, strict=True):
            length = clip.frames * hop + 2 * margin
            row[:length] = np.pad(clip.audio.read(), margin, mode="reflect")[:length]
        tokens, token_counts = padded([torch.from_numpy(clip.tokens).long() for clip in clips])
        return ClipBatch(
            F.pad(tokens, (0, -tokens.shape[1] % token_step)),
            token_counts,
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
            lambda rows: self([clips[row] for row in rows]),
            tokens=sum(len(clip.tokens) for clip in clips),
            frames=frames,
            audio_seconds=frames * self._audio.hop_size / self._audio.sample_rate,
        )
