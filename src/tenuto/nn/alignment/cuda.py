"""Alignment search in Triton: a program for each clip, with a frame's sums held in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tenuto.nn.alignment import result
from tenuto.nn.alignment.result import Alignment

ALIGNED = tl.constexpr(result.ALIGNED)
NON_FINITE = tl.constexpr(result.NON_FINITE)
TOO_FEW_FRAMES = tl.constexpr(result.TOO_FEW_FRAMES)
BAD_LENGTHS = tl.constexpr(result.BAD_LENGTHS)


def _search_clip(
    scores: tl.tensor,
    token_counts: tl.tensor,
    frame_counts: tl.tensor,
    advanced: tl.tensor,
    durations: tl.tensor,
    statuses: tl.tensor,
    padded_frames: tl.tensor,
    padded_tokens: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    clip = tl.program_id(0).to(tl.int64)
    tokens = tl.load(token_counts + clip).to(tl.int32)
    frames = tl.load(frame_counts + clip).to(tl.int32)
    scores += clip * padded_frames * padded_tokens
    advanced += clip * padded_frames * padded_tokens
    in_range = (tokens > 0) & (tokens <= padded_tokens) & (frames > 0) & (frames <= padded_frames)
    status = tl.where(in_range, tl.where(tokens > frames, TOO_FEW_FRAMES, ALIGNED), BAD_LENGTHS)
    frames = tl.where(status == ALIGNED, frames, 0)

    lane = tl.arange(0, LANES)
    is_token = lane < tokens
    best = tl.full([LANES], float("-inf"), tl.float32)
    faults = tl.zeros([LANES], tl.int32)
    frame = 0
    while frame < frames:
        row = tl.load(scores + frame * padded_tokens + lane, mask=is_token, other=0.0)
        faults += tl.where(tl.abs(row) < float("inf"), 0, 1)
        way_in = tl.where(frame == 0, 0.0, float("-inf"))
        advance = tl.where(lane == 0, way_in, tl.gather(best, tl.maximum(lane - 1, 0), 0))
        moves = advance > best
        tl.store(advanced + frame * padded_tokens + lane, moves.to(tl.int8), mask=is_token)
        best = tl.where(moves, advance, best) + row
        frame += 1
    faults += tl.where((lane != tokens - 1) | (tl.abs(best) < float("inf")), 0, 1)
    status = tl.where((status == ALIGNED) & (tl.max(faults, 0) > 0), NON_FINITE, status)

    # The walk back reads choices that other threads wrote.
    tl.debug_barrier()
    frame = tl.where(status == ALIGNED, frames, 0) - 1
    token = tokens - 1
    counts = tl.zeros([LANES], tl.int32)
    while frame >= 0:
        counts += tl.where(lane == token, 1, 0)
        token -= tl.load(advanced + frame * padded_tokens + token).to(tl.int32)
        frame -= 1
    tl.store(durations + clip * padded_tokens + lane, counts, mask=lane < padded_tokens)
    tl.store(statuses + clip, status)


# Padded sizes change with every batch, and must not each compile a kernel of their own.
kernel = triton.jit(_search_clip, do_not_specialize=["padded_frames", "padded_tokens"])


def search_with_triton(scores: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Alignment:
    batch, frames, tokens = scores.shape
    advanced = torch.empty_like(scores, dtype=torch.int8)
    durations = token_counts.new_zeros(batch, tokens)
    status = token_counts.new_zeros(batch)
    lanes = max(triton.next_power_of_2(tokens), 128)
    with torch.cuda.device_of(scores):
        kernel[(batch,)](
            scores, token_counts, frame_counts, advanced, durations, status, frames, tokens, lanes
        )
    return Alignment(durations, status)
