"""Layers that a style vector steers, and a recurrent layer for padded batches."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.nn.layers import in_fp32, normed_conv, same_conv

SLOPE = 0.2


class StyledInstanceNorm(nn.Linear):
    """AdaIN. Its own weights map the style to a scale and a shift for each channel."""

    def __init__(self, style_channels: int, channels: int) -> None:
        super().__init__(style_channels, 2 * channels)

    def normalise(self, signal: Tensor, style: Tensor) -> Tensor:
        """`signal`: [batch, channels, length]. `style`: [batch, style channels]."""
        batch, channels, length = signal.shape
        scale, shift = (half.flatten().to(signal.dtype) for half in self(style).chunk(2, dim=1))
        # With every clip's channel as a group of its own, one kernel does all three steps.
        flat = signal.reshape(1, batch * channels, length)
        return F.group_norm(flat, batch * channels, 1 + scale, shift).view_as(signal)


class StyledLayerNorm(nn.Linear):
    def __init__(self, style_channels: int, channels: int) -> None:
        super().__init__(style_channels, 2 * channels)

    def normalise(self, sequence: Tensor, style: Tensor) -> Tensor:
        """`sequence`: [batch, length, channels]. `style`: [batch, style channels]."""
        scale, shift = self(style)[:, None].chunk(2, dim=2)
        return torch.addcmul(shift, F.layer_norm(sequence, sequence.shape[2:]), 1 + scale)


class StyledBlock(nn.Module):
    """A residual block on [batch, channels, length], which may double the length."""

    def __init__(
        self, inputs: int, outputs: int, style: int, *, doubles: bool = False, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.first_norm = StyledInstanceNorm(style, inputs)
        self.stretch: nn.Module | None = None
        if doubles:
            self.stretch = weight_norm(nn.ConvTranspose1d(inputs, inputs, 3, 2, 1, 1, inputs))
        self.first = normed_conv(inputs, outputs, 3)
        self.second_norm = StyledInstanceNorm(style, outputs)
        self.second = normed_conv(outputs, outputs, 3)
        self.bypass: nn.Module = nn.Identity()
        if inputs != outputs:
            self.bypass = weight_norm(same_conv(inputs, outputs, 1, bias=False))
        self.dropout = nn.Dropout(dropout)

    def forward(self, signal: Tensor, style: Tensor) -> Tensor:
        bypassed = self.bypass(signal)
        hidden = F.leaky_relu(self.first_norm.normalise(signal, style), SLOPE)
        if self.stretch is not None:
            hidden = self.stretch(hidden)
            bypassed = bypassed[..., None].expand(-1, -1, -1, 2).flatten(2)
        hidden = self.second_norm.normalise(self.first(self.dropout(hidden)), style)
        summed: Tensor = self.second(self.dropout(F.leaky_relu(hidden, SLOPE))) + bypassed
        return summed / math.sqrt(2)


class BiLstm(nn.LSTM):
    """Always in fp32. Each direction gives half of the `outputs` channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs // 2, batch_first=True, bidirectional=True)

    def read(self, sequence: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[batch, length, inputs] to [batch, length, outputs], with zeros past `lengths`."""
        with in_fp32(sequence):
            sequence = sequence.float()
            if lengths is None:
                whole: Tensor = self(sequence)[0]
                return whole
            # Packing would need the lengths on the host, and is slow on a CPU. So the backward
            # direction reads a second copy, rolled until each sequence ends at the last position.
            batch, size, _ = sequence.shape
            positions = torch.arange(size, device=sequence.device)
            rolled = _at(sequence, (positions + lengths[:, None]) % size)
            both = self(torch.cat([sequence, rolled]))[0]
            forward = both[:batch, :, : self.hidden_size]
            backward = both[batch:, :, self.hidden_size :]
            backward = _at(backward, (positions - lengths[:, None]) % size)
            return torch.cat([forward, backward], dim=2) * (positions < lengths[:, None])[..., None]


def _at(sequence: Tensor, positions: Tensor) -> Tensor:
    return sequence.gather(1, positions[..., None].expand_as(sequence))
