"""Least-squares GAN losses. Each is a mean over clips, summed over discriminators, in fp32."""

from collections.abc import Callable

import torch
from torch import Tensor

from tenuto.nn.discriminators import LayerOutputs


def _distance_from(target: float, outputs: LayerOutputs) -> Tensor:
    return torch.stack([(layers[-1].float() - target).square().mean() for layers in outputs]).sum()


def discriminator_loss(real: LayerOutputs, generated: LayerOutputs) -> Tensor:
    return _distance_from(1.0, real) + _distance_from(0.0, generated)


def scores_of_both(
    discriminate: Callable[[Tensor], LayerOutputs], real: Tensor, generated: Tensor
) -> tuple[LayerOutputs, LayerOutputs]:
    """The last layer for each of two [batch, samples], from one pass over both."""
    scores = [layers[-1].chunk(2) for layers in discriminate(torch.cat([real, generated]))]
    return [[of_real] for of_real, _ in scores], [[of_generated] for _, of_generated in scores]


def adversarial_loss(generated: LayerOutputs) -> Tensor:
    return _distance_from(1.0, generated)


def feature_loss(real: LayerOutputs, generated: LayerOutputs) -> Tensor:
    """The L1 distance at every layer, times the factor of 2 that HiFi-GAN builds in."""
    distances = [
        (of_generated.float() - of_real.detach().float()).abs().mean()
        for real_layers, generated_layers in zip(real, generated, strict=True)
        for of_real, of_generated in zip(real_layers, generated_layers, strict=True)
    ]
    return 2 * torch.stack(distances).sum()
