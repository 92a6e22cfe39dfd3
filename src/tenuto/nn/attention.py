"""Attention with several heads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def unplanned_attention() -> Iterator[None]:
    """For lengths that seldom recur. It leaves out cuDNN, which builds a graph for each."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        yield


def split_heads(hidden: Tensor, heads: int) -> Tensor:
    """[batch, length, channels] to [batch, heads, length, channels / heads]."""
    return hidden.view(*hidden.shape[:2], heads, -1).transpose(1, 2)


def join_heads(hidden: Tensor) -> Tensor:
    return hidden.transpose(1, 2).flatten(2)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, visible: Tensor | None = None
) -> Tensor:
    """All [batch, length, channels]. `visible`: bool [batch, length], the keys that count."""
    queries, keys, values = (split_heads(each, heads) for each in (queries, keys, values))
    mask = None if visible is None else visible[:, None, None]
    return join_heads(F.scaled_dot_product_attention(queries, keys, values, mask))
