"""Nested training state in one safetensors file, with no pickle.

Tensors are stored as tensors. The structure around them is JSON in the file's metadata, where
every container is an object with a single key that names its type.
"""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from tenuto.errors import RecipeError


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    storages, separate = set(), {}
    for name, tensor in tensors.items():
        on_host = tensor.detach().cpu().contiguous()
        storage = on_host.untyped_storage().data_ptr()
        # safetensors refuses tensors that share memory, as tied weights do.
        separate[name] = on_host.clone() if storage in storages else on_host
        storages.add(storage)
    save_file(separate, path, metadata)


def save_state(path: Path, state: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    structure = json.dumps(_encoded(state, tensors))
    save_tensors(path, tensors, {"structure": structure})


# A nested function that calls itself is a cycle, which would keep old moments on a GPU.
def _encoded(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Its tensors go into `tensors`."""
    if isinstance(value, Tensor | np.ndarray):
        kind = "tensor" if isinstance(value, Tensor) else "array"
        tensors[name := str(len(tensors))] = torch.as_tensor(value)
        return {kind: name}
    if isinstance(value, Mapping):
        pairs = [[_encoded(each, tensors) for each in pair] for pair in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encoded(each, tensors) for each in value]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise RecipeError(
        f"Training state holds a {type(value).__name__}, which cannot be saved. "
        "Use tensors, numbers, strings, lists and dicts."
    )


def load_state(path: Path) -> dict[str, Any]:
    with safe_open(path, framework="pt") as file:

        def decode(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            ((kind, content),) = value.items()
            if kind in ("tensor", "array"):
                # A copy, so that nothing keeps the file mapped when its checkpoint is pruned.
                tensor = file.get_tensor(content).clone()
                return tensor if kind == "tensor" else tensor.numpy()
            if kind in ("dict", "counter"):
                mapping = {decode(key): decode(item) for key, item in content}
                return mapping if kind == "dict" else Counter(mapping)
            return (list if kind == "list" else tuple)(map(decode, content))

        state: dict[str, Any] = decode(json.loads(file.metadata()["structure"]))
    return state
