"""Leaving out the arithmetic on large tensors, so that a CPU can count a full-size step."""

import mmap

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_LARGE = 2**16


def launch(operator, arguments, options, inputs):
    """Shapes and sizes are right, and whole numbers are computed. The rest is only finite."""
    if any(each.numel() > _LARGE and each.is_floating_point() for each in inputs):
        if operator._schema.is_mutable and "out" not in options:
            return arguments[0] if operator._schema.returns else None
        on_meta = tree_map_only(Tensor, _on_meta, (arguments, options))
        shaped = operator(
            *on_meta[0], **on_meta[1] | ({"device": "meta"} if "device" in options else {})
        )
        outputs = [each for each in tree_leaves(shaped) if isinstance(each, Tensor)]
        if outputs and outputs[0].is_floating_point():
            return tree_map_only(Tensor, _stand_in, shaped)
    return tree_map_only(Tensor, _without_nan, operator(*arguments, **options))


def _on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _stand_in(shaped):
    if shaped.numel() <= _LARGE:
        small = torch.empty_strided(shaped.shape, shaped.stride(), dtype=shaped.dtype)
        return small.fill_(0.5 if shaped.is_floating_point() else 0)
    # The system gives these pages of zeros only once they are touched.
    pages = mmap.mmap(-1, shaped.untyped_storage().nbytes(), mmap.MAP_PRIVATE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=shaped.dtype).set_(storage, 0, shaped.shape, shaped.stride())


def _without_nan(tensor):
    is_small = tensor.numel() <= _LARGE and tensor.is_floating_point()
    return tensor.nan_to_num_(0.5, 1e4, -1e4) if is_small and tensor.is_contiguous() else tensor
