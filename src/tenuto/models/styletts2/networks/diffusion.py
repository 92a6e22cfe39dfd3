"""Style diffusion in the form of Karras et al. (2022): its loss and its sampler."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.denoiser import Denoiser

_HIGHEST_SIGMA, _LOWEST_SIGMA, _RHO = 3.0, 1e-4, 9.0
_SLOWEST_TRACKING = 0.01


@dataclass(frozen=True)
class Guidance:
    """`text`: [batch, tokens, bert channels]. `reference`: [batch, 2 x style channels].

    `sigma_data` is the spread of real styles. `text_dropout` is each clip's chance of losing its
    text in a pass, and a `text_scale` above 1 pushes the result away from the one without text.
    """

    text: Tensor
    reference: Tensor | None
    sigma_data: Tensor
    text_dropout: float = 0.0
    text_scale: float = 1.0


class StyleDiffusion(nn.Module):
    sigma_data: Tensor
    estimates: Tensor

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.channels = 2 * sizes.style_channels
        self.denoiser = Denoiser(sizes)
        self.register_buffer("sigma_data", torch.tensor(0.2))
        self.register_buffer("estimates", torch.tensor(0))

    def note_spread(self, spread: Tensor) -> None:
        """Keep the running mean of the batches' `spread`, for the sampler to use in speech."""
        self.estimates = self.estimates + 1
        share = self.estimates.reciprocal().clamp(min=_SLOWEST_TRACKING).to(spread.dtype)
        self.sigma_data = torch.lerp(self.sigma_data, spread, share)

    def denoise(self, noisy: Tensor, sigma: Tensor, guidance: Guidance) -> Tensor:
        """[batch, 2 x style channels] at the noise levels `sigma` [batch, 1]."""
        text, spread = guidance.text, guidance.sigma_data
        no_text = self.denoiser.no_text.weight[: text.shape[1]].expand_as(text)
        if guidance.text_dropout:
            dropped = torch.rand(len(text), 1, 1, device=text.device) < guidance.text_dropout
            text = torch.where(dropped, no_text, text)
        variance = sigma.square() + spread.square()
        inputs = (noisy * variance.rsqrt(), sigma.log() / 4)
        estimate: Tensor = self.denoiser(*inputs, text, guidance.reference)
        if guidance.text_scale != 1:
            blind = self.denoiser(*inputs, no_text, guidance.reference)
            estimate = torch.lerp(blind, estimate, guidance.text_scale)
        return noisy * spread.square() / variance + estimate * sigma * spread * variance.rsqrt()

    def loss(self, style: Tensor, guidance: Guidance, log_mean: float, log_std: float) -> Tensor:
        """The weighted squared error on `style` [batch, 2 x style], at log-normal noise levels."""
        sigma = (log_mean + log_std * torch.randn(len(style), device=style.device)).exp()[:, None]
        denoised = self.denoise(style + sigma * _noise(style), sigma, guidance)
        weight = sigma.square().reciprocal() + guidance.sigma_data.square().reciprocal()
        return (weight * (denoised - style).square()).mean()

    def sample(self, guidance: Guidance, steps: int) -> Tensor:
        """[batch, 2 x style channels], by ancestral second-order steps through `steps` levels."""
        high, low = _HIGHEST_SIGMA ** (1 / _RHO), _LOWEST_SIGMA ** (1 / _RHO)
        levels = [(high + (low - high) * step / (steps - 1)) ** _RHO for step in range(steps)]
        each_clip = guidance.sigma_data.new_ones(len(guidance.text), 1)

        def slope(at: Tensor, sigma: float) -> Tensor:
            return (at - self.denoise(at, sigma * each_clip, guidance)) / sigma

        style: Tensor = levels[0] * _noise(each_clip.expand(-1, self.channels))
        for now, following in pairwise(levels):
            # Go below the next level, then climb back to it with fresh noise.
            below = following**2 / now
            middle = (now + below) / 2
            halfway = style + slope(style, now) * (middle - now)
            style = style + slope(halfway, middle) * (below - now)
            style = style + _noise(style) * math.sqrt(following**2 - below**2)
        return style


def _noise(like: Tensor) -> Tensor:
    return torch.randn(len(like), 1, like.shape[1], device=like.device)[:, 0]
