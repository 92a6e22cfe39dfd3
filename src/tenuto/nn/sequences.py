"""Masks, crops and expansion for padded sequences."""

import torch
from torch import Tensor


def rounded_up(length: int, least_step: int) -> int:
    """One of at most four sizes an octave. A GPU makes a new plan for each shape that it meets."""
    step = least_step << max((max(length - 1, 0) // least_step).bit_length() - 3, 0)
    return -(-length // step) * step


def _positions(size: int | Tensor, like: Tensor) -> Tensor:
    # A size given as a tensor stays a variable in an exported graph.
    return torch.arange(size, device=like.device)  # type: ignore[arg-type]


def length_mask(lengths: Tensor, size: int | Tensor) -> Tensor:
    """[batch] to float [batch, 1, size]: 1 inside each sequence, 0 in its padding."""
    return (_positions(size, lengths) < lengths[:, None, None]).float()


def random_starts(lengths: Tensor, size: int) -> Tensor:
    """[batch] starts of crops of `size` inside `lengths` [batch]; 0 for a shorter sequence."""
    choices = (lengths - size).clamp(min=0) + 1
    starts = (torch.rand(len(lengths), device=lengths.device) * choices).long()
    return torch.minimum(starts, choices - 1)


def take(sequences: Tensor, positions: Tensor) -> Tensor:
    """[batch, channels, length] at [batch, count] positions gives [batch, channels, count]."""
    return sequences.gather(2, positions[:, None].expand(-1, sequences.shape[1], -1))


def crop(sequences: Tensor, starts: Tensor, size: int) -> Tensor:
    """[batch, channels, length] from `starts` [batch] gives [batch, channels, size]."""
    return take(sequences, starts[:, None] + _positions(size, starts))


def token_of_each_frame(durations: Tensor, frames: int | Tensor) -> Tensor:
    """Integer durations [batch, tokens] to token indices [batch, frames].

    Frames past the last duration point at the last token, and are for the caller to mask.
    """
    ends = durations.cumsum(1)[:, :-1, None]
    return (_positions(frames, durations) >= ends).long().sum(1)
