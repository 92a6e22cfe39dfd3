"""Doing for all layers at once what each would do for itself, since a GPU waits for every launch.

Inside a block, the layers find their results ready. On a CPU, nothing changes.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

_AUTOCAST_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d)


class KeepsItsWeights:
    """Marks a layer that derives its weights itself, so that `weights_ready` passes it by."""


def layers_in(networks: Iterable[nn.Module]) -> Iterator[nn.Module]:
    """Without those that are recomputed for backward, which happens outside the block."""
    for network in networks:
        if "forward" not in vars(network):
            yield network
            yield from layers_in(network.children())


@contextmanager
def standing_in(values: Sequence[tuple[nn.Module, str, Any]]) -> Iterator[None]:
    """Each module has that value under that name. Its parameters and state do not change."""
    for module, name, value in values:
        vars(module)[name] = value
    try:
        yield
    finally:
        for module, name, _ in values:
            del vars(module)[name]


def _copies(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(each, dtype=dtype) for each in tensors]
    if copies:
        torch._foreach_copy_(copies, list(tensors))
    return copies


class _CastTogether(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.dtype, copies = weights[0].dtype, _copies(weights, dtype)
        frozen = [c for c, weight in zip(copies, weights, strict=True) if not weight.requires_grad]
        context.mark_non_differentiable(*frozen)
        return tuple(copies)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wide = iter(_copies([each for each in gradients if each is not None], context.dtype))
        return None, *(None if each is None else next(wide) for each in gradients)


def cast_together(weights: Sequence[Tensor], dtype: torch.dtype) -> Sequence[Tensor]:
    """Weights of one type as `dtype`, with one operator forward and one backward."""
    if not weights or weights[0].dtype == dtype:
        return weights
    cast: Sequence[Tensor] = _CastTogether.apply(dtype, *weights)  # type: ignore[no-untyped-call]
    return cast


def product_type(like: Tensor) -> torch.dtype:
    """The type in which autocast, if it is on, runs products on the GPU that `like` is on."""
    return torch.einsum("i->i", like.new_empty(0, dtype=torch.get_default_dtype())).dtype


@contextmanager
def weights_ready(like: Tensor, *networks: nn.Module) -> Iterator[None]:
    """The `networks` use weights that were normalised once, and cast for autocast in one go.

    None of their products may run outside autocast. `like` is on their device.
    """
    if like.is_cpu:
        yield
        return
    slots = list(_slots_in(networks))
    weights = cast_together([getattr(layer, name) for layer, name in slots], product_type(like))
    with standing_in([_stand_in(*slot, each) for slot, each in zip(slots, weights, strict=True)]):
        yield


def _slots_in(networks: Iterable[nn.Module]) -> Iterator[tuple[nn.Module, str]]:
    for layer in layers_in(networks):
        if isinstance(layer, _AUTOCAST_LAYERS) and not isinstance(layer, KeepsItsWeights):
            yield layer, "weight"
            if layer.bias is not None:
                yield layer, "bias"


def _stand_in(layer: nn.Module, name: str, weight: Tensor) -> tuple[nn.Module, str, Any]:
    if parametrize.is_parametrized(layer, name):
        return layer.get_submodule(f"parametrizations.{name}"), "forward", lambda: weight
    return layer, name, weight
