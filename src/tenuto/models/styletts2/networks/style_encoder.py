"""One style vector for a stretch of speech."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.layers import SLOPE
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import length_mask

# Four halvings must leave five columns for the last convolution.
FEWEST_MEL_FRAMES = 65
_SETTLING_ROUNDS = 15


class SpectralConv(nn.Conv2d):
    """A convolution divided by its largest singular value, which train mode keeps tracking.

    Torch's own version would estimate that value in half precision under autocast, and rewrites
    its vectors in place while an earlier pass may still need them.
    """

    left: Tensor
    right: Tensor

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
        with in_fp32(input):
            self.track(int(self.training))
            weight = self.weight / (self.left @ (self.weight.flatten(1) @ self.right))
        return F.conv2d(input, weight, self.bias, self.stride, self.padding, 1, self.groups)


def _conv(
    inputs: int, outputs: int, kernel: int, *, halves: bool = False, bias: bool = True
) -> SpectralConv:
    stride, groups = (2, inputs) if halves else (1, 1)
    conv = SpectralConv(inputs, outputs, kernel, stride, int(kernel == 3), 1, groups, bias)
    return conv.start_tracking()


def _masked(image: Tensor, widths: Tensor | None) -> Tensor:
    if widths is None:
        return image
    return image * length_mask(widths, image.shape[3])[:, None].to(image.dtype)


class _HalvingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _conv(inputs, inputs, 3)
        self.halve = _conv(inputs, inputs, 3, halves=True)
        self.second = _conv(inputs, outputs, 3)
        self.bypass = nn.Identity() if inputs == outputs else _conv(inputs, outputs, 1, bias=False)

    def forward(self, image: Tensor, widths: Tensor | None) -> Tensor:
        """`image` is zero past `widths`, and so is the result past their halves."""
        halves = None if widths is None else (widths + 1) // 2
        hidden = self.halve(_masked(self.first(F.leaky_relu(image, SLOPE)), widths))
        hidden = self.second(_masked(F.leaky_relu(hidden, SLOPE), halves))
        pooled = F.avg_pool2d(image, 2, ceil_mode=True)
        if widths is not None:
            # A last column without a partner stands for itself, not for half of itself.
            filled = F.avg_pool1d(length_mask(widths, image.shape[3]), 2, ceil_mode=True)
            pooled = pooled / filled.clamp(min=0.5)[:, None].to(pooled.dtype)
        return _masked((hidden + self.bypass(pooled)) / math.sqrt(2), halves)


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
        widths = mel_frame_counts
        image = _masked(self.input(_masked(mel[:, None], widths)), widths)
        for block in self.blocks:
            image = block(image, widths)
            widths = None if widths is None else (widths + 1) // 2
        columns = self.summary(F.leaky_relu(image, SLOPE)).float()
        if widths is None:
            mean = columns.mean(dim=(2, 3))
        else:
            mean = _masked(columns, widths - 4).sum(dim=(2, 3)) / (widths - 4)[:, None]
        with in_fp32(mean):
            style: Tensor = self.output(F.leaky_relu(mean, SLOPE))
        return style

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
