"""One style vector for a stretch of speech."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import SLOPE
from tenuto.models.styletts2.networks.preparing import cast_together, product_type, standing_in
from tenuto.models.styletts2.networks.shapes import padded
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import length_mask

# Four halvings must leave five columns for the last convolution.
FEWEST_MEL_FRAMES = 65
_SETTLING_ROUNDS = 15


class _Divided(torch.autograd.Function):
    """A weight over left · weight · right, as `dtype`, in half of autograd's operators."""

    @staticmethod
    def forward(
        context: Any, weight: Tensor, left: Tensor, right: Tensor, dtype: torch.dtype
    ) -> Tensor:
        value = left @ (weight.flatten(1) @ right)
        context.save_for_backward(weight, left, right, value)
        return torch.div(weight, value, out=torch.empty_like(weight, dtype=dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, left, right, value = context.saved_tensors
        # As a vector, the value makes the quotient fp32.
        direct = (gradient / value[None]).contiguous()
        along = (direct.flatten() @ weight.flatten()) / value
        direct.flatten(1).addcmul_((left * along)[:, None], right, value=-1)
        return direct, None, None, None


class SpectralConv(nn.Conv2d):
    """A convolution divided by its largest singular value, which train mode keeps tracking.

    Torch's own version would estimate that value in half precision under autocast, and rewrites
    its vectors in place while an earlier pass may still need them.
    """

    left: Tensor
    right: Tensor
    ready: tuple[torch.dtype, Tensor | None] | None = None

    def start_tracking(self) -> "SpectralConv":
        self.register_buffer("left", torch.randn(self.out_channels))
        self.register_buffer("right", torch.zeros(self.weight[0].numel()))
        self.track(_SETTLING_ROUNDS)
        return self

    @torch.no_grad()
    def track(self, rounds: int) -> None:
        matrix = self.weight.flatten(1)
        for _ in range(rounds):
            self.right = F.normalize(self.left @ matrix, dim=0)
            self.left = F.normalize(matrix @ self.right, dim=0)

    def forward(self, input: Tensor) -> Tensor:
        dtype, bias = self.ready or (self.weight.dtype, self.bias)
        with in_fp32(input):
            self.track(int(self.training))
            weight = _Divided.apply(self.weight, self.left, self.right, dtype)  # type: ignore[no-untyped-call]
        return F.conv2d(input, weight, bias, self.stride, self.padding, 1, self.groups)


def _conv(
    inputs: int, outputs: int, kernel: int, *, halves: bool = False, bias: bool = True
) -> SpectralConv:
    stride, groups = (2, inputs) if halves else (1, 1)
    conv = SpectralConv(inputs, outputs, kernel, stride, int(kernel == 3), 1, groups, bias)
    return conv.start_tracking()


def _masked(image: Tensor, mask: Tensor | None) -> Tensor:
    return image if mask is None else image * mask


def _halved(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask[..., ::2]


class _HalvingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _conv(inputs, inputs, 3)
        self.halve = _conv(inputs, inputs, 3, halves=True)
        self.second = _conv(inputs, outputs, 3)
        self.bypass = nn.Identity() if inputs == outputs else _conv(inputs, outputs, 1, bias=False)

    def forward(self, image: Tensor, mask: Tensor | None) -> Tensor:
        """`image` is zero where `mask` [batch, 1, 1, width] is, and so is the result."""
        hidden = self.halve(_masked(self.first(F.leaky_relu(image, SLOPE)), mask))
        hidden = self.second(_masked(F.leaky_relu(hidden, SLOPE), _halved(mask)))
        pooled = F.avg_pool2d(image, 2, ceil_mode=True)
        if mask is not None:
            # A last column without a partner stands for itself, not for half of itself.
            pooled = pooled / F.avg_pool2d(mask, (1, 2), ceil_mode=True).clamp(min=0.5)
        return _masked((hidden + self.bypass(pooled)) / math.sqrt(2), _halved(mask))


class StyleEncoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        first = sizes.style_encoder_channels
        widths = [first, *(min(first << block, sizes.hidden_channels) for block in range(1, 5))]
        self.input = _conv(1, first, 3)
        self.blocks = nn.ModuleList(_HalvingBlock(a, b) for a, b in pairwise(widths))
        self.summary = _conv(widths[-1], widths[-1], 5)
        self.output = nn.Linear(widths[-1], sizes.style_channels)

    def forward(self, mel: Tensor, mel_frame_counts: Tensor | None = None) -> Tensor:
        """[batch, mel bins, mel frames] to [batch, style channels].

        Given their lengths, padded clips get the style that each would get alone.
        """
        with standing_in([] if mel.is_cpu else self._made_ready(product_type(mel))):
            mean = self._mean(mel, mel_frame_counts)
        with in_fp32(mean):
            style: Tensor = self.output(F.leaky_relu(mean, SLOPE))
        return style

    def _mean(self, mel: Tensor, counts: Tensor | None) -> Tensor:
        mask = None
        if counts is not None:
            mel = padded(mel, 2) if mel.shape[2] % 2 == 0 else mel
            mask = length_mask(counts, mel.shape[2])[:, None]
        image = self.input(_masked(mel[:, None], mask))
        mask = None if mask is None else mask.to(image.dtype)
        image = _masked(image, mask)
        for block in self.blocks:
            image, mask = block(image, mask), _halved(mask)
        columns: Tensor = self.summary(F.leaky_relu(image, SLOPE)).float()
        if mask is None:
            return columns.mean(dim=(2, 3))
        # A column counts if the last of its five inputs does.
        whole = mask[..., 4:].float()
        return (columns * whole).sum(dim=(2, 3)) / whole.sum(dim=(2, 3))

    def _made_ready(self, dtype: torch.dtype) -> list[tuple[nn.Module, str, Any]]:
        convs = self._convs()
        biases = iter(cast_together([c.bias for c in convs if c.bias is not None], dtype))
        return [(c, "ready", (dtype, None if c.bias is None else next(biases))) for c in convs]

    def _convs(self) -> list[SpectralConv]:
        return [layer for layer in self.modules() if isinstance(layer, SpectralConv)]

    @torch.no_grad()
    def has_ever_run(self) -> bool:
        """The reference starts the singular vectors at random, and tracks them only in training."""
        cosines = [
            F.cosine_similarity(conv.left, conv.weight.flatten(1) @ conv.right, dim=0)
            for conv in self._convs()
        ]
        return bool(torch.stack(cosines).mean() > 0.25)

    def settle(self) -> None:
        """With random singular vectors, the style would be about 1e17."""
        for conv in self._convs():
            conv.track(_SETTLING_ROUNDS)
