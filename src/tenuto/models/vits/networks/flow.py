"""The invertible map between the decoder's latents and the text's prior."""

import torch
from torch import Tensor, nn

from tenuto.models.vits.spec import Architecture
from tenuto.nn.layers import zero_conv
from tenuto.nn.wavenet import WaveNet

COUPLINGS = 4


class ShiftCoupling(nn.Module):
    """Shifts half of the channels by a function of the other half, which preserves volume."""

    def __init__(self, sizes: Architecture, speaker_channels: int) -> None:
        super().__init__()
        half, hidden = sizes.latent_channels // 2, sizes.wavenet_width
        self.input = nn.Conv1d(half, hidden, 1)
        self.wavenet = WaveNet(
            hidden,
            sizes.flow_kernel,
            sizes.flow_dilation_growth,
            sizes.flow_layers,
            speaker_channels,
        )
        self.output = zero_conv(hidden, half)

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor | None, undo: bool) -> Tensor:
        fixed, moved = latent.chunk(2, 1)
        shift = self.output(self.wavenet(self.input(fixed) * mask, mask, speaker))
        return torch.cat([fixed, (moved - shift if undo else moved + shift) * mask], 1)


class Flow(nn.Module):
    """Latents are [batch, latent channels, frames], and `frame_mask` is [batch, 1, frames]."""

    def __init__(self, sizes: Architecture, speaker_channels: int) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(
            ShiftCoupling(sizes, speaker_channels) for _ in range(COUPLINGS)
        )

    def forward(self, latent: Tensor, frame_mask: Tensor, speaker: Tensor | None) -> Tensor:
        """From the decoder's space to the prior's."""
        for coupling in self.couplings:
            latent = coupling(latent, frame_mask, speaker, undo=False).flip(1)
        return latent

    def inverse(self, latent: Tensor, frame_mask: Tensor, speaker: Tensor | None) -> Tensor:
        for coupling in reversed(self.couplings):
            latent = coupling(latent.flip(1), frame_mask, speaker, undo=True)
        return latent
