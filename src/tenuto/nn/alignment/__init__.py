"""Monotonic alignment search: the best way to give each token one or more frames, in order."""

from tenuto.nn.alignment.result import (
    Alignment,
    AlignmentError,
    NonFiniteScoresError,
    TooFewFramesError,
)
from tenuto.nn.alignment.search import search_alignment

__all__ = [
    "Alignment",
    "AlignmentError",
    "NonFiniteScoresError",
    "TooFewFramesError",
    "search_alignment",
]
