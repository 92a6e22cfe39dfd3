"""A padded batch of clips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training.extension import UNNAMED_SPEAKER


@dataclass(frozen=True)
class ClipBatch:
    """`tokens`: [batch, tokens]. `waveform`: [batch, margin + samples + margin].

    Each clip has its own reflected margins, so its spectrogram is the same in any batch. The
    other tensors are [batch]. `indices`, `names` and `counts` stay on the host.
    """

    tokens: Tensor
    token_counts: Tensor
    waveform: Tensor
    frame_counts: Tensor
    speaker_ids: Tensor
    indices: tuple[int, ...]
    names: tuple[str, ...]
    counts: dict[str, float]


def padded(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Rows of [length] as one zero-padded [batch, length], and their lengths [batch]."""
    lengths = torch.tensor([len(row) for row in rows])
    return torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True), lengths


class Collator:
    def __init__(
        self, clips: Sequence[Clip], spec: VoiceSpec, fewest_frames: int, pin: bool
    ) -> None:
        self._indices = {clip: index for index, clip in enumerate(clips)}
        self._speaker_ids = {name: row for row, name in enumerate(spec.speakers)}
        self._audio = spec.audio
        self._fewest_frames = fewest_frames
        self._pin = pin

    def speaker_id(self, clip: Clip) -> int:
        return self._speaker_ids[clip.speaker or UNNAMED_SPEAKER] if self._speaker_ids else 0

    def __call__(self, clips: Sequence[Clip]) -> ClipBatch:
        hop, margin = self._audio.hop_size, self._audio.margin
        frame_counts = [clip.frames for clip in clips]
        width = max(*frame_counts, self._fewest_frames) * hop + 2 * margin
        # Filled through NumPy: torch would start a team of threads beside the step's own.
        waveform = np.zeros((len(clips), width), np.float32)
        for row, clip in zip(waveform, clips, strict=True):
            length = clip.frames * hop + 2 * margin
            row[:length] = np.pad(clip.audio.read(), margin, mode="reflect")[:length]
        tokens, token_counts = padded([torch.from_numpy(clip.tokens).long() for clip in clips])
        tensors = (
            tokens,
            token_counts,
            torch.from_numpy(waveform),
            torch.tensor(frame_counts),
            torch.tensor([self.speaker_id(clip) for clip in clips]),
        )
        tokens, token_counts, samples, frames, speaker_ids = (
            tensor.pin_memory() if self._pin else tensor for tensor in tensors
        )
        return ClipBatch(
            tokens,
            token_counts,
            samples,
            frames,
            speaker_ids,
            indices=tuple(self._indices[clip] for clip in clips),
            names=tuple(clip.name for clip in clips),
            counts={
                "items": len(clips),
                "tokens": sum(len(clip.tokens) for clip in clips),
                "frames": sum(frame_counts),
                "audio_seconds": sum(frame_counts) * hop / self._audio.sample_rate,
            },
        )
