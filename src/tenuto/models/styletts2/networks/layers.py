"""Layers that a style vector steers, and a recurrent layer for padded batches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tenuto.models.styletts2.networks.preparing import (
    KeepsItsWeights,
    layers_in,
    standing_in,
    weights_ready,
)
from tenuto.models.styletts2.networks.shapes import convolved
from tenuto.nn.layers import in_fp32, normed_conv, same_conv

SLOPE = 0.2
_EPSILON = 1e-5


class _Styled(nn.Linear, KeepsItsWeights):
    """Its own weights map a style to a scale and a shift for each channel."""

    ready: tuple[Tensor, Tensor] | None = None

    def __init__(self, style_channels: int, channels: int) -> None:
        super().__init__(style_channels, 2 * channels)

    def steering(self, style: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, style channels] to the scale and the shift, both [batch, channels]."""
        if not style.is_cpu:
            return self.ready or _steerings([self], style)[0]
        scale, shift = self(style).chunk(2, dim=1)
        return 1 + scale, shift


def _steerings(norms: Sequence[_Styled], style: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Of `norms` of one size, in fp32, from one product."""
    channels = norms[0].out_features // 2
    with in_fp32(style):
        weights = torch.cat([norm.weight for norm in norms]).view(2 * len(norms), channels, -1)
        biases = torch.cat([norm.bias for norm in norms]).view(-1, 2, channels)
        biases = biases + torch.arange(1, -1, -1, device=style.device)[:, None]
        styles = style.float().expand(len(weights), -1, -1)
        both = torch.baddbmm(biases.view(-1, 1, channels), styles, weights.mT).unbind()
    return list(zip(both[::2], both[1::2], strict=True))


@contextmanager
def ready_for(style: Tensor, *networks: nn.Module) -> Iterator[None]:
    """`weights_ready`, and the styled norms of `networks` all take this `style`."""
    by_size = defaultdict(list)
    for layer in () if style.is_cpu else layers_in(networks):
        if isinstance(layer, _Styled):
            by_size[layer.out_features].append(layer)
    steerings = [
        (norm, "ready", steering)
        for norms in by_size.values()
        for norm, steering in zip(norms, _steerings(norms, style), strict=True)
    ]
    with standing_in(steerings), weights_ready(style, *networks):
        yield


class StyledInstanceNorm(_Styled):
    """AdaIN."""

    def normalise(self, signal: Tensor, style: Tensor) -> Tensor:
        """`signal`: [batch, channels, length]. `style`: [batch, style channels]."""
        batch, channels, length = signal.shape
        scale, shift = (half.flatten() for half in self.steering(style))
        # With every clip's channel as a channel of its own, one kernel does all three steps.
        flat = signal.reshape(1, batch * channels, length)
        if signal.is_cpu:
            steering = scale.to(signal.dtype), shift.to(signal.dtype)
            return F.group_norm(flat, batch * channels, *steering).view_as(signal)
        # This one sums a half-precision signal in fp32, where autocast would copy it for the other.
        normed, _, _ = torch.native_batch_norm(flat, scale, shift, None, None, True, 0, _EPSILON)
        return normed.view_as(signal)


class StyledLayerNorm(_Styled):
    def normalise(self, sequence: Tensor, style: Tensor) -> Tensor:
        """`sequence`: [batch, length, channels]. `style`: [batch, style channels]."""
        return self.steer(F.layer_norm(sequence, sequence.shape[2:]), style)

    def steer(self, normed: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.steering(style)
        return torch.addcmul(shift[:, None], normed, scale[:, None])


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

    def forward(self, signal: Tensor, style: Tensor, any_length: bool = False) -> Tensor:
        """With `any_length`, a GPU's convolutions still meet only a few."""
        run: Callable[[nn.Module, Tensor], Tensor] = convolved if any_length else nn.Module.__call__
        bypassed = signal if isinstance(self.bypass, nn.Identity) else run(self.bypass, signal)
        hidden = F.leaky_relu(self.first_norm.normalise(signal, style), SLOPE)
        if self.stretch is not None:
            hidden = run(self.stretch, hidden)
            bypassed = bypassed[..., None].expand(-1, -1, -1, 2).flatten(2)
        hidden = self.second_norm.normalise(run(self.first, self.dropout(hidden)), style)
        summed = run(self.second, self.dropout(F.leaky_relu(hidden, SLOPE))) + bypassed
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
