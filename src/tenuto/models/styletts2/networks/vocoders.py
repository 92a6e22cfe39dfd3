"""From mel-frame features to samples: HiFi-GAN, or iSTFTNet, which stops at a spectrum."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.audio.spectrogram import Stft
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import StyledInstanceNorm, ready_for
from tenuto.models.styletts2.networks.preparing import layers_in, standing_in
from tenuto.models.styletts2.networks.source import HarmonicSource
from tenuto.nn.cpu.convolutions import Conv, laid_out
from tenuto.nn.cpu.snake import is_fused_for, normed_snake
from tenuto.nn.layers import in_fp32, normed_conv


class _Snake(torch.autograd.Function):
    """x + sin²(ax) / a, in the type of x. It keeps only what the layers around it keep anyway."""

    @staticmethod
    def forward(context: Any, signal: Tensor, frequency: Tensor) -> Tensor:
        ripple = (frequency * signal).sin_().square_()
        output = torch.addcdiv(signal, ripple, frequency, out=torch.empty_like(signal))
        context.save_for_backward(signal, frequency, output)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        signal, frequency, output = context.saved_tensors
        slope = (signal * (2 * frequency)).sin_()
        of_signal = torch.addcmul(gradient, gradient, slope, out=torch.empty_like(signal))
        if not context.needs_input_grad[1]:
            return of_signal, None
        # x sin(2ax) - sin²(ax) / a, whose second term is the output less x.
        each = torch.addcmul(signal, signal, slope, out=slope).sub_(output).mul_(gradient)
        return of_signal, each.sum((0, 2), True).div_(frequency)


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(1, channels, 1))

    def forward(self, signal: Tensor) -> Tensor:
        output: Tensor = _Snake.apply(signal, self.frequency)  # type: ignore[no-untyped-call]
        return output


def with_fixed_snakes(network: nn.Module) -> AbstractContextManager[None]:
    """For a pass that does not teach `network`. A Snake would work out its own gradient anyway."""
    snakes = [layer for layer in layers_in([network]) if isinstance(layer, Snake)]
    return standing_in([(snake, "frequency", snake.frequency.detach()) for snake in snakes])


class SnakeUnit(nn.Module):
    """Two styled convolutions, the first dilated, around one skip connection."""

    def __init__(self, channels: int, style: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.first_norm = StyledInstanceNorm(style, channels)
        self.first_snake = Snake(channels)
        self.first = normed_conv(channels, channels, kernel, dilation, Conv)
        self.second_norm = StyledInstanceNorm(style, channels)
        self.second_snake = Snake(channels)
        self.second = normed_conv(channels, channels, kernel, kind=Conv)

    def forward(self, signal: Tensor, style: Tensor) -> Tensor:
        hidden = self.first(_activated(signal, style, self.first_norm, self.first_snake))
        change: Tensor = self.second(_activated(hidden, style, self.second_norm, self.second_snake))
        return signal + change


def _activated(signal: Tensor, style: Tensor, norm: StyledInstanceNorm, snake: Snake) -> Tensor:
    if is_fused_for(signal):
        scale, shift = norm(style).float().chunk(2, dim=1)
        return normed_snake(signal, 1 + scale, shift, snake.frequency.flatten())
    output: Tensor = snake(norm.normalise(signal, style))
    return output


class SnakeStack(nn.ModuleList):
    def __init__(self, channels: int, style: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__(SnakeUnit(channels, style, kernel, dilation) for dilation in dilations)

    def forward(self, signal: Tensor, style: Tensor) -> Tensor:
        for unit in self:
            signal = unit(signal, style)
        return signal


class _Level(nn.Module):
    """One upsampling, which takes in the source at its own rate."""

    def __init__(self, sizes: Architecture, index: int, source_channels: int) -> None:
        super().__init__()
        inputs, outputs = sizes.vocoder_channels >> index, sizes.vocoder_channels >> index + 1
        rate, kernel = sizes.upsample_rates[index], sizes.upsample_kernels[index]
        style, is_last = sizes.style_channels, index == len(sizes.upsample_rates) - 1
        odd = (kernel - rate) % 2
        self.upsample = weight_norm(
            nn.ConvTranspose1d(inputs, outputs, kernel, rate, (kernel - rate + odd) // 2, odd)
        )
        stride = math.prod(sizes.upsample_rates[index + 1 :])
        shape = (1, 1, 0) if is_last else (2 * stride, stride, (stride + 1) // 2)
        self.source_input = nn.Conv1d(source_channels, outputs, *shape)
        dilations = (1, 3, 5)[: len(sizes.residual_dilations[0])]
        self.source_stack = SnakeStack(outputs, style, 11 if is_last else 7, dilations)
        self.stacks = nn.ModuleList(
            SnakeStack(outputs, style, size, spacings)
            for size, spacings in zip(sizes.residual_kernels, sizes.residual_dilations, strict=True)
        )

    def forward(self, signal: Tensor, source: Tensor, style: Tensor) -> Tensor:
        excited = self.source_stack(laid_out(self.source_input(source)), style)
        signal = self.upsample(signal)
        if excited.shape[2] > signal.shape[2]:
            # A centred STFT has one more frame than hops.
            signal = torch.cat([signal[..., 1:2], signal], dim=2)
        signal = laid_out(signal) + excited
        first, *others = (stack(signal, style) for stack in self.stacks)
        mean: Tensor = sum(others, first) / len(self.stacks)
        return mean


class _Vocoder(nn.Module):
    def __init__(self, sizes: Architecture, channels_at_the_ends: int) -> None:
        super().__init__()
        levels = len(sizes.upsample_rates)
        self.source = HarmonicSource()
        self.levels = nn.ModuleList(_Level(sizes, i, channels_at_the_ends) for i in range(levels))
        self.output = normed_conv(sizes.vocoder_channels >> levels, channels_at_the_ends, 7)


class HifiGan(_Vocoder):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__(sizes, 1)
        widths = [sizes.vocoder_channels >> level for level in range(len(self.levels) + 1)]
        self.snakes = nn.ModuleList(map(Snake, widths))

    def forward(self, signal: Tensor, pitch: Tensor, style: Tensor, noise: float) -> Tensor:
        source = self.source(pitch, noise)[:, None]
        with ready_for(style, self.levels):
            for snake, level in zip(self.snakes, self.levels, strict=False):
                signal = level(snake(signal), source, style)
        with in_fp32(signal):
            return torch.tanh(self.output(self.snakes[-1](signal.float())))[:, 0]


class IstftNet(_Vocoder):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__(sizes, sizes.istft_size + 2)
        self.stft = Stft(sizes.istft_size, sizes.istft_hop, sizes.istft_size)
        # The phase of a spectrum gives it no usable gradient.
        self.source.requires_grad_(False)

    def forward(self, signal: Tensor, pitch: Tensor, style: Tensor, noise: float) -> Tensor:
        spectrum = self.stft(self.source(pitch, noise))
        source = torch.cat([spectrum.abs(), spectrum.angle()], dim=1)
        with ready_for(style, self.levels):
            for level in self.levels:
                signal = level(F.leaky_relu(signal, 0.1), source, style)
        with in_fp32(signal):
            log_magnitude, phase = self.output(F.leaky_relu(signal.float())).chunk(2, dim=1)
            return self._overlap_add(log_magnitude.exp(), phase.sin())

    def _overlap_add(self, magnitude: Tensor, phase: Tensor) -> Tensor:
        """The inverse STFT. `torch.istft` would stop to read a check back from the device."""
        size, hop, window = self.stft.fft_size, self.stft.hop, self.stft.window[:, None]
        # The first and last bins are real. Not every FFT library drops their imaginary parts.
        imaginary = F.pad((magnitude * phase.sin())[:, 1:-1], (0, 0, 1, 1))
        pieces = torch.fft.irfft(torch.complex(magnitude * phase.cos(), imaginary), size, dim=1)
        pieces = torch.cat([pieces * window, window.square().expand_as(pieces[:1])])
        length = size + hop * (pieces.shape[2] - 1)
        summed = F.fold(pieces, (1, length), (1, size), stride=(1, hop))
        summed = summed[:, 0, 0, size // 2 : -size // 2]
        return summed[:-1] / summed[-1]
