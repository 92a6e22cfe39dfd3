"""Alignment search on the CPU: a thread for each clip, and vector instructions across tokens."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from tenuto.nn.alignment.result import ALIGNED, BAD_LENGTHS, NON_FINITE, TOO_FEW_FRAMES, Alignment
from tenuto.nn.cpu.kernels import on_torchs_threads


def _search_clip(scores: Any, tokens: int, frames: int, durations: Any) -> int:
    if not (0 < tokens <= scores.shape[1] and 0 < frames <= scores.shape[0]):
        return BAD_LENGTHS
    if tokens > frames:
        return TOO_FEW_FRAMES
    # Slot t + 1 holds the best sum that ends on token t. Slot 0 is the way in, at frame 0 only.
    before = np.full(tokens + 1, -np.inf, np.float32)
    after = before.copy()
    before[0] = 0.0
    advanced = np.empty((frames, tokens), np.bool_)
    finite = True
    for frame in range(frames):
        row, choices = scores[frame], advanced[frame]
        for token in range(tokens):
            advance, stay = before[token], before[token + 1]
            choices[token] = advance > stay
            after[token + 1] = (advance if advance > stay else stay) + row[token]
            finite &= abs(row[token]) < np.inf
        before, after = after, before
        after[0] = -np.inf
    if not (finite and abs(before[tokens]) < np.inf):
        return NON_FINITE
    token = tokens - 1
    for frame in range(frames - 1, -1, -1):
        durations[token] += 1
        token -= advanced[frame, token]
    return ALIGNED


def _search_batch(scores: Any, tokens: Any, frames: Any, durations: Any, status: Any) -> None:
    for clip in numba.prange(len(scores)):
        status[clip] = _clip_kernel(scores[clip], tokens[clip], frames[clip], durations[clip])


_clip_kernel = numba.njit(_search_clip, nogil=True, cache=True)
_batch_kernel = numba.njit(_search_batch, nogil=True, cache=True, parallel=True)


def search_with_numba(scores: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Alignment:
    durations = np.zeros((len(scores), scores.shape[2]), np.int64)
    status = np.zeros(len(scores), np.int64)
    inputs = [tensor.cpu().numpy() for tensor in (scores, token_counts, frame_counts)]
    with on_torchs_threads():
        _batch_kernel(*inputs, durations, status)
    return Alignment(*(torch.from_numpy(array).to(scores.device) for array in (durations, status)))
