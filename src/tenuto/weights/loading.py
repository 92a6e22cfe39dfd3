"""Strict loading, across the three ways that a weight-normed layer gets stored."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tenuto.errors import InputError, NonFiniteWeightsError, listed

logger = logging.getLogger(__name__)

Network = TypeVar("Network", bound=nn.Module)

MAGNITUDE = "parametrizations.weight.original0"
DIRECTION = "parametrizations.weight.original1"


def _row_norms(weight: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(weight, dim=list(range(1, weight.ndim)), keepdim=True)
    return norms


def _in_form_of(expected: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    old_names = {"weight_g": MAGNITUDE, "weight_v": DIRECTION}
    tensors = {}
    for name, tensor in stored.items():
        layer, dot, leaf = name.rpartition(".")
        tensors[layer + dot + old_names.get(leaf, leaf)] = tensor
    for name in expected:
        if name.endswith(DIRECTION):
            layer = name.removesuffix(DIRECTION)
            if name not in tensors and layer + "weight" in tensors:
                weight = tensors.pop(layer + "weight").float()
                tensors[layer + MAGNITUDE] = norms = _row_norms(weight)
                # A row of zeros has no direction, and dividing by its norm would give NaN.
                tensors[name] = torch.where(norms > 0, weight, 1.0)
        elif name.endswith("weight") and name not in tensors:
            layer = name.removesuffix("weight")
            if {layer + MAGNITUDE, layer + DIRECTION} <= tensors.keys():
                direction = tensors.pop(layer + DIRECTION).float()
                tensors[name] = direction * tensors.pop(layer + MAGNITUDE) / _row_norms(direction)
    return tensors


def load_strictly(
    network: nn.Module, stored: Mapping[str, Tensor], source: object, *, allow_extras: bool = False
) -> None:
    """Fill every tensor of `network` from `stored` and use all of those, or say what differs.

    `allow_extras` only warns of unused ones, unless some are missing too: they may be misnamed.
    """
    expected = network.state_dict()
    tensors = _in_form_of(expected, stored)
    if allow_extras and tensors.keys() > expected.keys():
        extras = listed(sorted(tensors.keys() - expected.keys()))
        logger.warning("%s: the network has no use for %s; passed over.", source, extras)
        tensors = {name: tensors[name] for name in expected}
    both = [name for name in expected if name in tensors]
    faults = {
        "missing": [name for name in expected if name not in tensors],
        "unexpected": [name for name in tensors if name not in expected],
        "of another shape": [
            f"{name} {list(tensors[name].shape)} for {list(expected[name].shape)}"
            for name in both
            if tensors[name].shape != expected[name].shape
        ],
        "not finite": [name for name in both if not tensors[name].isfinite().all()],
    }
    if found := [f"{kind}: {listed(names, 6)}" for kind, names in faults.items() if names]:
        raise (NonFiniteWeightsError if faults["not finite"] else InputError)(
            f"{source}: the weights cannot be used. Tensors {'; '.join(found)}. "
            "Check that the file is whole and belongs with its config, or use an earlier one."
        )
    network.load_state_dict(tensors)


class Unfilled(TorchFunctionMode):
    """Networks made inside skip their random start, which takes seconds at full size."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))


def assembled(
    build: Callable[[set[str]], Network],
    stored: Mapping[str, Tensor],
    source: object,
    *,
    allow_extras: bool = False,
) -> Network:
    """A network in eval mode, strictly loaded. `build` is told which parts `stored` holds."""
    # What is left of the random start is overwritten, and must not move the caller's generator.
    with torch.random.fork_rng(devices=[]), Unfilled():
        network = build({name.partition(".")[0] for name in stored})
    load_strictly(network, stored, source, allow_extras=allow_extras)
    return network.eval()
