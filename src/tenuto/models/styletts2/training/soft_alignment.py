"""Differentiable durations: an alignment through which a gradient reaches the duration logits."""

import torch
from torch import Tensor

from tenuto.models.styletts2.networks.predictor import durations_of
from tenuto.models.styletts2.training.passes import Window
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import length_mask


def soft_alignment(logits: Tensor, token_counts: Tensor, window: Window, sigma: float) -> Tensor:
    """Duration logits [batch, tokens, longest] to weights [batch, tokens, the window's frames].

    A token's score is its logits convolved with a Gaussian at its centre. Only the window is
    computed, so the cost does not grow with the length of the speech.
    """
    _, tokens, longest = logits.shape
    with in_fp32(logits):
        token_mask = length_mask(token_counts, tokens).transpose(1, 2)
        durations = durations_of(logits.float())[..., None] * token_mask
        centres = durations.cumsum(dim=1) - durations / 2
        offsets = torch.arange(1 - longest, window.frames, device=logits.device)
        frames = (window.starts[:, None] + offsets)[:, None]
        # Bounded, since far smaller values would be denormal numbers, which are slow.
        exponents = (((frames + 1 - centres) / sigma).square() / 2).clamp(max=60)
        bells = torch.exp(-exponents) * (frames >= 0)
        # A convolution would have a group for each token, and so a new shape at every step.
        scores = (bells.unfold(2, longest, 1) @ logits.float().flip(2)[..., None])[..., 0]
        return (scores + token_mask.log()).softmax(dim=1)
