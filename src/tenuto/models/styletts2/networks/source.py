"""The excitation that carries the pitch into the vocoder."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import MEL_HOP, SAMPLE_RATE
from tenuto.nn.layers import in_fp32

_HARMONICS = 9
_AMPLITUDE = 0.1
_VOICED_NOISE, _UNVOICED_NOISE = 0.003, _AMPLITUDE / 3
_VOICED_ABOVE_HZ = 10


class HarmonicSource(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(_HARMONICS, 1)

    def forward(self, pitch: Tensor, noise: float) -> Tensor:
        """Hertz [batch, mel frames] to [batch, samples], in fp32. No gradient reaches the pitch."""
        with in_fp32(pitch):
            pitch = pitch.detach().float()
            multiples = torch.arange(1, _HARMONICS + 1, device=pitch.device)[:, None]
            turns = (pitch[:, None] * multiples / SAMPLE_RATE % 1).cumsum(dim=2)
            phases = turns * 2 * math.pi * MEL_HOP
            sines = F.interpolate(phases, scale_factor=MEL_HOP, mode="linear").sin().transpose(1, 2)
            voiced = (pitch > _VOICED_ABOVE_HZ)[..., None].expand(-1, -1, MEL_HOP).flatten(1)
            voiced = voiced[..., None].float()
            excitation = sines * _AMPLITUDE * voiced
            if noise:
                level = voiced * _VOICED_NOISE + (1 - voiced) * _UNVOICED_NOISE
                excitation = excitation + noise * level * torch.randn_like(excitation)
            return torch.tanh(self.mix(excitation))[..., 0]
