"""Speech from aligned text, pitch, energy and an acoustic style."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import StyledBlock, ready_for
from tenuto.models.styletts2.networks.vocoders import HifiGan, IstftNet
from tenuto.nn.layers import in_fp32, normed_conv


def _randomly_smoothed(curve: Tensor, widths: tuple[int, ...]) -> Tensor:
    """Predicted curves are smoother than measured ones, so training sees both kinds."""
    width = widths[random.randrange(len(widths))]
    return F.avg_pool1d(curve[:, None], width, 1, width // 2)[:, 0]


class Decoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        channels, style = sizes.decoder_channels, sizes.style_channels
        joined = channels + sizes.decoder_text_channels + 2
        self.pitch_input = weight_norm(nn.Conv1d(1, 1, 3, 2, 1))
        self.energy_input = weight_norm(nn.Conv1d(1, 1, 3, 2, 1))
        self.text_reminder = normed_conv(sizes.hidden_channels, sizes.decoder_text_channels, 1)
        self.input = StyledBlock(sizes.hidden_channels + 2, channels, style)
        self.blocks = nn.ModuleList(StyledBlock(joined, channels, style) for _ in range(3))
        self.blocks.append(StyledBlock(joined, sizes.vocoder_channels, style, doubles=True))
        self.vocoder = (HifiGan if sizes.vocoder == "hifigan" else IstftNet)(sizes)

    def forward(
        self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, noise: float = 1.0
    ) -> Tensor:
        """[batch, hidden, frames] and two curves [batch, mel frames] to [batch, samples]."""
        if self.training:
            with in_fp32(text):
                pitch = _randomly_smoothed(pitch, (1, 3, 7))
                energy = _randomly_smoothed(energy, (1, 3, 7, 15))
        waveform: Tensor = self.vocoder(self.shape(text, pitch, energy, style), pitch, style, noise)
        return waveform

    def shape(self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor) -> Tensor:
        """As `forward`, but only as far as the vocoder's input, [batch, channels, mel frames]."""
        with in_fp32(text):
            curves = [self.pitch_input(pitch[:, None]), self.energy_input(energy[:, None])]
        with ready_for(style, self.input, self.text_reminder, self.blocks):
            hidden: Tensor = self.input(torch.cat([text, *curves], dim=1), style)
            reminder = torch.cat([self.text_reminder(text), *curves], dim=1)
            for block in self.blocks:
                hidden = block(torch.cat([hidden, reminder], dim=1), style)
        return hidden
