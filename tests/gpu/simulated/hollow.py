"""Leaving out the arithmetic on large tensors, so that a CPU can count a full-size step."""

import mmap

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

_LARGE = 2**16
_known_outputs = {}


def launch(operator, arguments, options, inputs):
    """Shapes and sizes are right, and whole numbers are computed. The rest is only finite."""
    if any(each.numel() > _LARGE and each.is_floating_point() for each in inputs):
        if operator._schema.is_mutable and "out" not in options:
            return arguments[0] if operator._schema.returns else None
        if outputs := _outputs_of(operator, arguments, options):
            return outputs[1].unflatten([_stand_in(each) for each in outputs[0]])
    output = operator(*arguments, **options)
    for each in output if isinstance(output, tuple) else [output]:
        is_small = isinstance(each, Tensor) and each.numel() <= _LARGE
        if is_small and each.is_floating_point() and each.is_contiguous():
            each.nan_to_num_(0.5, 1e4, -1e4)
    return output


def _outputs_of(operator, arguments, options):
    """Their shapes and their nesting, or None for whole numbers. Working them out is slow."""
    key = operator, _signature(arguments), _signature(list(options.items()))
    if key not in _known_outputs:
        arguments, options = tree_map_only(Tensor, _on_meta, (arguments, options))
        options |= {"device": "meta"} if "device" in options else {}
        leaves, nesting = tree_flatten(operator(*arguments, **options))
        first = next(each for each in leaves if each is not None)
        _known_outputs[key] = (leaves, nesting) if first.is_floating_point() else None
    return _known_outputs[key]


def _signature(value):
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return (value.shape, value.stride(), value.dtype) if isinstance(value, Tensor) else value


def _on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _stand_in(shaped):
    if not isinstance(shaped, Tensor):
        return shaped
    if shaped.numel() <= _LARGE:
        small = torch.empty_strided(shaped.shape, shaped.stride(), dtype=shaped.dtype)
        return small.fill_(0.5 if shaped.is_floating_point() else 0)
    # The system gives these pages of zeros only once they are touched.
    pages = mmap.mmap(-1, shaped.untyped_storage().nbytes(), mmap.MAP_PRIVATE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=shaped.dtype).set_(storage, 0, shaped.shape, shaped.stride())
