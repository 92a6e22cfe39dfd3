"""NVIDIA's cards: what each computes well in, and why torch may be unable to use one."""

import os
import re
import shutil
import subprocess

import torch

from tenuto.errors import torch_command

Capability = tuple[int, int]

# CUDA 13 has no kernels below the first, and no build of torch has any below the second.
_OLDEST_IN_CUDA_13, _OLDEST = (7, 5), (5, 0)
_BUILD_FOR_OLD_CARDS = "cu126"
# The chips of the GTX 16 series have no tensor cores, and give NaN in cuDNN's fp16.
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bMX[45]\d\d|\bT([456]\d0|1[02]00|2000)\b")
_SECONDS_FOR_THE_DRIVER = 20


def has_bf16(device: torch.device) -> bool:
    """Older cards emulate it, far slower than they run fp16."""
    return torch.cuda.get_device_capability(device)[0] >= 8


def has_good_fp16(device: torch.device) -> bool:
    is_recent = torch.cuda.get_device_capability(device)[0] >= 7
    return is_recent and not _WITHOUT_TENSOR_CORES.search(torch.cuda.get_device_name(device))


def obstacle(number: int) -> str | None:
    """Why torch cannot use card `number`, and the fix. None if it can, or if there is no card."""
    if not torch.cuda.is_available():
        return _why_unseen()
    if number >= torch.cuda.device_count() or not torch.version.cuda:
        return None
    capability = torch.cuda.get_device_capability(number)
    if any(_runs_on(capability, target) for target in torch.cuda.get_arch_list()):
        return None
    name = torch.cuda.get_device_name(number)
    return f"torch {torch.__version__} has no kernels for the {name}. {_fix_for(capability)}"


def _runs_on(card: Capability, target: str) -> bool:
    """`target` is machine code for one generation, as sm_86, or PTX for any later, compute_86."""
    built = divmod(int(re.sub(r"\D", "", target)), 10)
    return built <= card and (built[0] == card[0] or target.startswith("compute"))


def _fix_for(card: Capability) -> str:
    if card < _OLDEST:
        return "No build of torch supports a card that old."
    build = _BUILD_FOR_OLD_CARDS if card < _OLDEST_IN_CUDA_13 else "auto"
    return f"To use it, run: {torch_command(build)}"


def _why_unseen() -> str | None:
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = [program, "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(
            query, capture_output=True, text=True, errors="replace", timeout=_SECONDS_FOR_THE_DRIVER
        )
        said = answer.stdout + answer.stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        said = str(error)
    if not (card := re.search(r"(?m)^(.+), (\d+)\.(\d), ([\d.]+)\s*$", said)):
        first_line = said.strip().partition("\n")[0].rstrip(". ")
        return f"NVIDIA's driver names no card ({first_line}). Update it, and restart the machine."
    fix = _fix_for((int(card[2]), int(card[3])))
    if not torch.version.cuda:
        return f"torch {torch.__version__} has no CUDA, so it cannot use the {card[1]}. {fix}"
    return (
        f"torch {torch.__version__} needs CUDA {torch.version.cuda}, which it cannot start on the "
        f"{card[1]} with driver {card[4]}. {fix}"
    )
