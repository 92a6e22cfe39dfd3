"""Least-squares GAN losses. Each is a mean over clips, summed over discriminators, in fp32."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.nn.discriminators import LayerOutputs


def _distance_from(target: float, outputs: LayerOutputs) -> Tensor:
    scores = [layers[-1].float() for layers in outputs]
    wanted = scores[0].new_full((), target)
    return torch.stack([F.mse_loss(each, wanted.expand_as(each)) for each in scores]).sum()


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


class _SumOfMeanDistances(torch.autograd.Function):
    """For a GPU: a few operators for all layers, and only half-precision signs kept."""

    @staticmethod
    def forward(context: Any, real: list[Tensor], *generated: Tensor) -> Tensor:
        differences = torch._foreach_sub(generated, real)
        context.sizes = [each.numel() for each in differences]
        wide = torch.promote_types(real[0].dtype, torch.float32)
        sums = torch._foreach_norm(differences, 1, dtype=wide)
        torch._foreach_sign_(differences)
        context.save_for_backward(*differences)
        return torch.stack(torch._foreach_div(sums, context.sizes)).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # In fp32 until each is whole, since fp16 has no room for one over a layer's size.
        factors = torch._foreach_div([gradient] * len(context.sizes), context.sizes)
        signs = context.saved_tensors
        return None, *(each * factor for each, factor in zip(signs, factors, strict=True))


def feature_loss(real: LayerOutputs, generated: LayerOutputs) -> Tensor:
    """The L1 distance at every layer, times the factor of 2 that HiFi-GAN builds in."""
    wanted = [layer.detach() for layers in real for layer in layers]
    found = [layer for layers in generated for layer in layers]
    if not found[0].is_cpu:
        total: Tensor = _SumOfMeanDistances.apply(wanted, *found)  # type: ignore[no-untyped-call]
        return 2 * total
    distances = [(a.float() - b.float()).abs().mean() for a, b in zip(found, wanted, strict=True)]
    return 2 * torch.stack(distances).sum()
