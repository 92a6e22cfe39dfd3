"""The device, and the precision that it computes in."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import torch

from tenuto.engine.runtime.distributed import local_rank
from tenuto.errors import InputError

PrecisionName = Literal["auto", "fp32", "bf16", "fp16"]

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index.isdecimal() or name == "cuda"):
        raise InputError(f"device: {name!r} is not supported. Use auto, cpu, cuda or cuda:N.")
    number = int(index) if index else local_rank()
    if number >= torch.cuda.device_count():
        raise InputError(
            f"device: cuda:{number} is needed, but torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use fewer, use device=cpu, or install a CUDA build of torch."
        )
    return torch.device("cuda", number)


def choose_precision(name: PrecisionName, device: torch.device) -> PrecisionName:
    if device.type != "cuda":
        return "fp32" if name == "auto" else name
    # Older cards emulate bf16, far slower than they run fp16.
    has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
    if name == "bf16" and not has_bf16:
        raise InputError("precision: this GPU has no bf16. Use fp16, fp32 or auto.")
    if name == "auto":
        return "bf16" if has_bf16 else "fp16"
    return name


def cpu_has_bf16() -> bool:
    """Any CPU emulates it, but slower than it runs fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: PrecisionName

    @classmethod
    def choose(cls, device: str, precision: PrecisionName) -> "Hardware":
        chosen = choose_device(device)
        return cls(chosen, choose_precision(precision, chosen))

    def safer_precision(self) -> PrecisionName | None:
        if self.precision == "fp16" and choose_precision("auto", self.device) == "bf16":
            return "bf16"
        return None if self.precision == "fp32" else "fp32"

    def autocast(self) -> AbstractContextManager[object]:
        half_type = _HALF_TYPES.get(self.precision)
        # Older torch would reuse a cast made under no_grad, and lose that weight's gradient.
        return torch.autocast(
            self.device.type, half_type, half_type is not None, cache_enabled=False
        )
