"""Giving the CPU's autocast the lists of CUDA's, as this torch's own header has them."""

import re
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from tests.gpu.simulated.card import HALVES, HOST, place_of, tensors_among


def _policies():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    policies = {}
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        body = re.search(rf"#define AT_FORALL_{policy}\(_\)((?:.*\\\n)*.*)", header)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", body):
            policies[f"{name}.{overload}" if overload else name] = policy
    return policies


def _kernel(name, policy):
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")

    def run(*arguments, **options):
        types = {each.dtype for each in tensors_among(arguments)}
        is_low = policy == "LOWER_PRECISION_FP" or (
            policy == "PROMOTE" and torch.float32 not in types
        )
        dtype = torch.get_autocast_dtype("cpu") if is_low else torch.float32

        def cast(value):
            if isinstance(value, list | tuple):
                return [cast(each) for each in value]
            suits = isinstance(value, Tensor) and value.dtype in (*HALVES, torch.float32)
            return value.to(dtype) if suits and place_of(value) != HOST else value

        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
        with torch._C._ExcludeDispatchKeyGuard(keys):
            return operator(*cast(arguments), **{k: cast(v) for k, v in options.items()})

    return run


@cache
def use_the_lists_of_cuda():
    """The cache keeps the library, and so its kernels, alive."""
    library, policies = torch.library.Library("aten", "IMPL"), _policies()
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    on_cpu = {each.removeprefix("aten::") for each in registered if each.startswith("aten::")}
    with warnings.catch_warnings(action="ignore"):
        for name in on_cpu - policies.keys():
            library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
        for name, policy in policies.items():
            library.impl(name, _kernel(name, policy), "AutocastCPU")
    return library
