"""The device, and the precision that it computes in."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import torch

from tenuto.engine.runtime import cards
from tenuto.engine.runtime.distributed import local_rank
from tenuto.errors import InputError

logger = logging.getLogger(__name__)

PrecisionName = Literal["auto", "fp32", "bf16", "fp16"]

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str) -> torch.device:
    """`auto` is a CUDA card that torch can use, or else the CPU."""
    if name == "auto":
        is_usable = torch.cuda.is_available() and not cards.obstacle(local_rank())
        name = "cuda" if is_usable else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise InputError(
                "device: mps needs a Mac with Apple silicon, and macOS 14 or later. Use auto."
            )
        return torch.device("mps", 0)
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index.isdecimal() or name == "cuda"):
        raise InputError(f"device: {name!r} is not supported. Use auto, cpu, cuda, cuda:N or mps.")
    number = int(index) if index else local_rank()
    if obstacle := cards.obstacle(number):
        raise InputError(f"device: {obstacle}")
    if number >= torch.cuda.device_count():
        raise InputError(
            f"device: cuda:{number} is needed, but torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use fewer, or use device=cpu."
        )
    return torch.device("cuda", number)


def warn_of_an_unused_card(name: str) -> None:
    """For long work, for which `auto` would take the CPU without a word."""
    if name == "auto" and (obstacle := cards.obstacle(local_rank())):
        logger.warning("This runs on the CPU, which is far slower. %s", obstacle)


def choose_precision(name: PrecisionName, device: torch.device) -> PrecisionName:
    if device.type != "cuda":
        return "fp32" if name == "auto" else name
    if name == "bf16" and not cards.has_bf16(device):
        raise InputError("precision: this GPU has no bf16. Use fp16, fp32 or auto.")
    if name != "auto":
        return name
    return "bf16" if cards.has_bf16(device) else "fp16" if cards.has_good_fp16(device) else "fp32"


def name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple's GPU" if device.type == "mps" else "CPU"


def wait_for(device: torch.device) -> None:
    """Until all that it was given is done, as a clock needs."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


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
