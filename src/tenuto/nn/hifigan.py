"""The HiFi-GAN generator."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.nn.cpu.convolutions import Conv, Upsampler
from tenuto.nn.layers import in_fp32, leaky_relu, normed_conv, same_conv

_SLOPE = 0.1
_LAST_SLOPE = 0.01


class ResidualStack(nn.Module):
    """A residual step for each dilation. A `paired` step adds an undilated convolution."""

    def __init__(self, channels: int, kernel: int, dilations: Sequence[int], paired: bool) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(
            normed_conv(channels, channels, kernel, d, Conv) for d in dilations
        )
        self.plain = nn.ModuleList(
            normed_conv(channels, channels, kernel, kind=Conv) for _ in dilations if paired
        )

    def forward(self, hidden: Tensor) -> Tensor:
        for index, dilated in enumerate(self.dilated):
            change = dilated(leaky_relu(hidden, _SLOPE))
            if self.plain:
                change = self.plain[index](leaky_relu(change, _SLOPE))
            hidden = hidden + change
        return hidden


class HifiGan(nn.Module):
    def __init__(
        self,
        inputs: int,
        channels: int,
        upsampling: Sequence[tuple[int, int]],
        stacks: Sequence[tuple[int, Sequence[int]]],
        paired: bool,
        speaker_channels: int,
    ) -> None:
        """`upsampling` holds (rate, kernel) pairs, and `stacks` (kernel, dilations) pairs."""
        super().__init__()
        self.input = same_conv(inputs, channels, 7)
        self.from_speaker = nn.Conv1d(speaker_channels, channels, 1) if speaker_channels else None
        self.upsamplers = nn.ModuleList()
        self.stacks = nn.ModuleList()
        self._stacks_per_level = len(stacks)
        for rate, kernel in upsampling:
            self.upsamplers.append(weight_norm(Upsampler(channels, channels // 2, kernel, rate)))
            channels //= 2
            self.stacks.extend(ResidualStack(channels, *stack, paired) for stack in stacks)
        self.output = same_conv(channels, 1, 7, bias=False, kind=Conv)

    def forward(self, latent: Tensor, speaker: Tensor | None = None) -> Tensor:
        """[batch, inputs, frames] to [batch, samples]. `speaker`: [batch, speaker channels, 1]."""
        hidden = self.input(latent)
        if self.from_speaker:
            hidden = hidden + self.from_speaker(speaker)
        count = self._stacks_per_level
        for level in range(len(self.upsamplers)):
            hidden = self._upsample(level, hidden, speaker)
            first, *others = (self.stacks[level * count + index](hidden) for index in range(count))
            hidden = sum(others, first) / count
        # In bf16 the waveform would have 8 bits of precision, which is audible noise.
        with in_fp32(hidden):
            waveform: Tensor = self.output(leaky_relu(hidden.float(), _LAST_SLOPE))
            return waveform.tanh()[:, 0]

    def _upsample(self, level: int, hidden: Tensor, speaker: Tensor | None) -> Tensor:
        longer: Tensor = self.upsamplers[level](leaky_relu(hidden, _SLOPE))
        return longer
