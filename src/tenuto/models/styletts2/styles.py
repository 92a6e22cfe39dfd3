"""Choosing the style to speak in."""

import torch
from torch import Tensor

from tenuto.models.styletts2.networks.diffusion import Guidance
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import DiffusionSpeechSettings


def mixed_style(
    model: StyleTts2,
    settings: DiffusionSpeechSettings,
    reference: Tensor | None,
    text: Tensor,
    previous: Tensor | None,
) -> Tensor:
    """A style sampled for `text` [1, tokens, channels], mixed with the others, [1, 2 x style]."""
    if reference is not None and "diffusion" not in model.spec.learned:
        return reference
    spread = model.diffusion.sigma_data
    guidance = Guidance(text, reference, spread, text_scale=settings.embedding_scale)
    style = model.diffusion.sample(guidance, settings.diffusion_steps)
    if previous is not None:
        style = torch.lerp(style, previous, settings.continuity)
    if reference is None:
        return style
    shares = style.new_tensor([settings.alpha, settings.beta])
    return torch.lerp(reference, style, shares.repeat_interleave(style.shape[1] // 2))
