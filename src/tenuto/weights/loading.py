"""Strict loading, across the three ways that a weight-normed layer gets stored."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from tenuto.errors import InputError, NonFiniteWeightsError, listed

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


def without_extras(
    network: nn.Module, stored: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], list[str]]:
    """`stored` without what `network` has no place for, and the names of that.

    If anything is missing too, nothing is left out: the extras may be those, misnamed.
    """
    expected = network.state_dict()
    tensors = _in_form_of(expected, stored)
    if not expected.keys() <= tensors.keys():
        return tensors, []
    return {name: tensors[name] for name in expected}, sorted(tensors.keys() - expected.keys())


def load_strictly(network: nn.Module, stored: Mapping[str, Tensor], source: object) -> None:
    """Fill every tensor of `network` from `stored` and use all of those, or say what differs."""
    expected = network.state_dict()
    tensors = _in_form_of(expected, stored)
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
