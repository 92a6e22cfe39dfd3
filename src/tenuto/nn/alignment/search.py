"""Choosing the alignment kernel for a device."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from tenuto.nn.alignment.result import Alignment

logger = logging.getLogger(__name__)

Kernel = Callable[[Tensor, Tensor, Tensor], Alignment]


def search_alignment(scores: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Alignment:
    """Maximise the summed `scores` [batch, frames, tokens] along a path through each clip.

    The counts are [batch]; padding beyond them is never read. Sums are taken in fp32, and of
    two equal paths the one that reaches each token earlier wins.
    """
    if scores.ndim != 3 or not token_counts.shape == frame_counts.shape == scores.shape[:1]:
        raise ValueError("Expected scores [batch, frames, tokens] and two counts of shape [batch].")
    kernel = _cuda_kernel(scores.device) if scores.is_cuda else _cpu_kernel()
    return kernel(
        scores.detach().float().contiguous(),
        token_counts.to(scores.device, torch.int64).contiguous(),
        frame_counts.to(scores.device, torch.int64).contiguous(),
    )


def _cpu_kernel() -> Kernel:
    from tenuto.nn.alignment.cpu import search_with_numba

    return search_with_numba


@cache
def _cuda_kernel(device: torch.device) -> Kernel:
    if obstacle := triton_obstacle(device):
        logger.warning("Triton cannot run here, so alignment search uses the CPU: %s", obstacle)
        return _cpu_kernel()
    from tenuto.nn.alignment.cuda import search_with_triton

    return search_with_triton


def triton_obstacle(device: torch.device) -> str | None:
    # Triton has no Windows wheel, needs a C compiler at run time and refuses old cards. Each
    # shows as another exception, and none is a reason to lose the run.
    try:
        from tenuto.nn.alignment.cuda import search_with_triton

        counts = torch.ones(1, dtype=torch.int64, device=device)
        search_with_triton(torch.zeros(1, 2, 2, device=device), counts, counts).durations()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
