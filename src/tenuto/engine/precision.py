"""The device, its autocast type, and loss scaling for fp16."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from tenuto.engine.distributed import local_rank
from tenuto.engine.settings import PrecisionName
from tenuto.errors import InputError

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


@dataclass
class LossScale:
    """One optimizer's fp16 loss scale.

    `torch.amp.GradScaler` ties a scale to one backward pass. Here one pass may serve several
    optimizers, each with its own scale, and the engine already knows whether it overflowed.
    """

    value: float = 2.0**16
    clean_updates: int = 0

    GROW_AFTER = 2000
    # Below 1 a scale hides the real fault; the skips that follow then count as faults.
    LOWEST = 1.0
    HIGHEST = 2.0**24

    def record_overflow(self, scale_used: float) -> None:
        self.value = max(scale_used / 2, self.LOWEST)
        self.clean_updates = 0

    def record_update(self) -> None:
        self.clean_updates += 1
        if self.clean_updates >= self.GROW_AFTER:
            self.value = min(self.value * 2, self.HIGHEST)
            self.clean_updates = 0
