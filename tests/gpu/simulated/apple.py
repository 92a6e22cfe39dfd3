"""What Apple's GPU cannot do, by the list of operators that this torch was built from."""

from functools import cache
from pathlib import Path

import torch
import torchgen
import yaml

_FOR_EVERY_DEVICE = ("MPS", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
# Composite operators reach these only on a CPU, and others with a kernel on Apple's GPU.
_CHOSEN_FOR_A_CPU = ("mkldnn_", "_scaled_dot_product_flash_attention_for_cpu")


@cache
def _operators():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


@cache
def has_kernel(name):
    """`name` is as in `aten::NAME`, with its overload."""
    entry = _operators().get(name)
    # Those that are not listed are generated from one that is, for every device.
    if entry is None or name.startswith(_CHOSEN_FOR_A_CPU):
        return True
    if delegate := entry.get("structured_delegate"):
        return has_kernel(delegate)
    keys = ", ".join(entry.get("dispatch", {"CompositeImplicitAutograd": ""})).split(", ")
    return any(key in (*_FOR_EVERY_DEVICE, "CompositeImplicitAutograd") for key in keys)


def refuse_float64(tensor):
    if tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
