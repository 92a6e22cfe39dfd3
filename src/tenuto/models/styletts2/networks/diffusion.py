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


@dataclass(frozen=True)
class _Level:
    """What one pass needs of its noise level: the factors on its input, and on its output."""

    condition: Tensor
    inward: Tensor
    kept: Tensor
    outward: Tensor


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

    def _levels(self, sigmas: Tensor, guidance: Guidance) -> list[_Level]:
        """Of the noise levels `sigmas` [passes, batch, 1]."""
        spread = guidance.sigma_data
        variance = sigmas.square() + spread.square()
        conditions = self.denoiser.conditions(sigmas.log() / 4, guidance.reference)
        inward = variance.rsqrt()
        columns = conditions, inward, spread.square() / variance, sigmas * spread * inward
        return list(map(_Level, *(column.unbind() for column in columns)))

    def _denoise(self, noisy: Tensor, level: _Level, guidance: Guidance, no_text: Tensor) -> Tensor:
        """[batch, 2 x style channels]"""
        text = guidance.text
        if guidance.text_dropout:
            dropped = torch.rand(len(text), 1, 1, device=text.device) < guidance.text_dropout
            text = torch.where(dropped, no_text, text)
        inputs = noisy * level.inward, level.condition
        estimate: Tensor = self.denoiser(*inputs, text, guidance.reference)
        if guidance.text_scale != 1:
            blind = self.denoiser(*inputs, no_text, guidance.reference)
            estimate = torch.lerp(blind, estimate, guidance.text_scale)
        return torch.addcmul(noisy * level.kept, estimate, level.outward)

    def _no_text(self, like: Tensor) -> Tensor:
        return self.denoiser.no_text.weight[: like.shape[1]].expand_as(like)

    def loss(self, style: Tensor, guidance: Guidance, log_mean: float, log_std: float) -> Tensor:
        """The weighted squared error on `style` [batch, 2 x style], at log-normal noise levels."""
        sigma = (log_mean + log_std * torch.randn(len(style), device=style.device)).exp()[:, None]
        noisy, (level,) = style + sigma * _noise(style), self._levels(sigma[None], guidance)
        with self.denoiser.ready(style, guidance.reference):
            denoised = self._denoise(noisy, level, guidance, self._no_text(guidance.text))
        weight = sigma.square().reciprocal() + guidance.sigma_data.square().reciprocal()
        return (weight * (denoised - style).square()).mean()

    def sample(self, guidance: Guidance, steps: int) -> Tensor:
        """[batch, 2 x style channels], by ancestral second-order steps through `steps` levels."""
        high, low = _HIGHEST_SIGMA ** (1 / _RHO), _LOWEST_SIGMA ** (1 / _RHO)
        levels = [(high + (low - high) * step / (steps - 1)) ** _RHO for step in range(steps)]
        # Each step goes below the next level, then climbs back to it with fresh noise.
        moves = [(now, following**2 / now, following) for now, following in pairwise(levels)]
        sigmas = [sigma for now, below, _ in moves for sigma in (now, (now + below) / 2)]
        filled = guidance.sigma_data.new_full
        each_clip = torch.stack([filled((len(guidance.text), 1), sigma) for sigma in sigmas])
        passes, no_text = iter(self._levels(each_clip, guidance)), self._no_text(guidance.text)

        def noise_in(noisy: Tensor) -> Tensor:
            return noisy - self._denoise(noisy, next(passes), guidance, no_text)

        style: Tensor = levels[0] * _noise(each_clip[0].expand(-1, self.channels))
        with self.denoiser.ready(style, guidance.reference):
            for now, below, following in moves:
                middle = (now + below) / 2
                halfway = style.add(noise_in(style), alpha=(middle - now) / now)
                style = style.add(noise_in(halfway), alpha=(below - now) / middle)
                style = style.add(_noise(style), alpha=math.sqrt(following**2 - below**2))
        return style


def _noise(like: Tensor) -> Tensor:
    return torch.randn(len(like), 1, like.shape[1], device=like.device)[:, 0]
