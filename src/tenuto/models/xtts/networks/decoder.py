"""From the GPT's latents to a waveform."""

import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.xtts.spec import (
    HOP_SIZE,
    INPUT_RATE,
    OUTPUT_RATE,
    SAMPLES_PER_CODE,
    SPEAKER_SIZE,
    Architecture,
)
from tenuto.nn.hifigan import HifiGan

_UPSAMPLING = ((8, 16), (8, 16), (2, 4), (2, 4))
_STACKS = [(kernel, (1, 3, 5)) for kernel in (3, 7, 11)]
_STRETCHES = (SAMPLES_PER_CODE / HOP_SIZE, OUTPUT_RATE / INPUT_RATE)

FRAMES_PER_LATENT = _STRETCHES[0] * _STRETCHES[1]
# No sample depends on a frame that is further away.
REACH_FRAMES = 14


def stretch(latents: Tensor, speed: float = 1.0) -> Tensor:
    """[batch, latents, width] to the decoder's frames [batch, width, frames]."""
    frames = latents.transpose(1, 2).float()
    if speed != 1:
        keeps_one = 1.001 / latents.shape[1]
        frames = F.interpolate(frames, scale_factor=max(1 / speed, keeps_one), mode="linear")
    for factor in _STRETCHES:
        frames = F.interpolate(frames, scale_factor=factor, mode="linear")
    return frames


class Decoder(HifiGan):
    """A HiFi-GAN that is told the speaker again after each upsampling."""

    def __init__(self, sizes: Architecture) -> None:
        channels = sizes.decoder_channels
        super().__init__(sizes.width, channels, _UPSAMPLING, _STACKS, True, SPEAKER_SIZE)
        self.reminders = nn.ModuleList(
            nn.Conv1d(SPEAKER_SIZE, channels >> level, 1) for level in range(1, 5)
        )

    def _upsample(self, level: int, hidden: Tensor, speaker: Tensor | None) -> Tensor:
        reminder: Tensor = self.reminders[level](speaker)
        return super()._upsample(level, hidden, speaker) + reminder
