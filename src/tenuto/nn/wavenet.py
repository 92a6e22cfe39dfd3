"""A non-causal stack of gated convolutions."""

import torch
from torch import Tensor, nn

from tenuto.nn.cpu.convolutions import Conv, halves, laid_out
from tenuto.nn.layers import normed_conv


class WaveNet(nn.Module):
    def __init__(
        self, channels: int, kernel: int, dilation_growth: int, layers: int, speaker_channels: int
    ) -> None:
        super().__init__()
        self.gates = nn.ModuleList(
            normed_conv(channels, 2 * channels, kernel, dilation_growth**depth, Conv)
            for depth in range(layers)
        )
        # Each layer feeds the next one and the output; the last has no next.
        widths = [2 * channels] * (layers - 1) + [channels]
        self.mixers = nn.ModuleList(normed_conv(channels, width, 1, kind=Conv) for width in widths)
        self.from_speaker = (
            normed_conv(speaker_channels, 2 * channels * layers, 1) if speaker_channels else None
        )

    def forward(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        """[batch, channels, frames] to the same. `speaker`: [batch, speaker channels, 1]."""
        depth = len(self.gates)
        offsets = self.from_speaker(speaker).chunk(depth, 1) if self.from_speaker else None
        hidden = laid_out(hidden)
        output = torch.zeros_like(hidden)
        for index, (gate, mixer) in enumerate(zip(self.gates, self.mixers, strict=True)):
            both = gate(hidden) if offsets is None else gate(hidden) + offsets[index]
            signal, openness = halves(both)
            mixed = mixer(signal.tanh() * openness.sigmoid())
            if index < depth - 1:
                residual, mixed = halves(mixed)
                hidden = (hidden + residual) * mask
            output = output + mixed
        return output * mask
