"""Tensors that are kept under `TENUTO_CACHE`, and the digests that name them."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor

from tenuto.caching import is_stored, store_bytes


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    """The same in any order."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(name.encode())
        hashed.update(tensors[name].detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:32]


def store_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    store_bytes(path, save({name: tensor.contiguous() for name, tensor in tensors.items()}))


def remembered_tensors(path: Path, make: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
    if not is_stored(path):
        store_tensors(path, make())
    return load_file(path)
