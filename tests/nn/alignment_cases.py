"""A plain reference for alignment search, and the checks that every kernel must pass."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.nn.alignment import AlignmentError, NonFiniteScoresError, TooFewFramesError


def reference(scores):
    """[frames, tokens] to durations, with every best path carried along whole."""
    paths = {0: (scores[0, 0], [1])}
    for row in scores[1:]:
        extended = {}
        for token in range(min(len(paths) + 1, len(row))):
            options = []
            if token in paths:
                total, durations = paths[token]
                options.append((total, [*durations[:-1], durations[-1] + 1]))
            if token > 0:
                total, durations = paths[token - 1]
                options.append((total, [*durations, 1]))
            total, durations = max(options, key=lambda option: option[0])
            extended[token] = (total + row[token], durations)
        paths = extended
    return paths[scores.shape[1] - 1][1]


def check_random_batches(search, examples):
    shapes = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 12)), min_size=1, max_size=4)

    # A process of its own has no profile from conftest.py.
    @settings(max_examples=examples, deadline=None, derandomize=True, database=None)
    @given(shapes, st.integers(0, 2**16), st.booleans())
    def check(shapes, seed, with_ties):
        check_batch(search, [(tokens, tokens + spare) for tokens, spare in shapes], seed, with_ties)

    check()
    check_batch(search, [(140, 170), (3, 150)], seed=0, with_ties=False)


def check_batch(search, shapes, seed, with_ties):
    tokens, frames = torch.tensor(shapes).T.contiguous()
    scores = torch.full((len(shapes), frames.max(), tokens.max()), math.nan)
    generator, expected = np.random.default_rng(seed), []
    for clip, (token_count, frame_count) in enumerate(shapes):
        own = generator.normal(-200, 2, (frame_count, token_count)).astype(np.float32)
        own = own.round() if with_ties else own
        scores[clip, :frame_count, :token_count] = torch.from_numpy(own)
        expected.append(reference(own) + [0] * (scores.shape[2] - token_count))
    assert search(scores, tokens, frames).durations().tolist() == expected


def check_failures(search):
    def spoiled(value, frame=slice(None), token=slice(None)):
        scores = torch.zeros(2, 20, 8)
        scores[1, frame, token] = value
        return scores

    cases = [
        (spoiled(math.nan), 5, 20, NonFiniteScoresError),
        (spoiled(math.nan, 7, 2), 5, 20, NonFiniteScoresError),
        (spoiled(math.nan, 0, 4), 5, 20, NonFiniteScoresError),  # On no possible path.
        (spoiled(-math.inf), 5, 20, NonFiniteScoresError),
        (spoiled(math.inf, 3, 1), 5, 20, NonFiniteScoresError),
        (spoiled(-3e38), 5, 20, NonFiniteScoresError),  # Only the sum overflows.
        (spoiled(0), 8, 5, TooFewFramesError),
        (spoiled(0), 0, 5, AlignmentError),
        (spoiled(0), 5, 21, AlignmentError),
    ]
    for scores, tokens, frames, error in cases:
        found = search(scores, torch.tensor([2, tokens]), torch.tensor([4, frames]))
        with pytest.raises(error, match="Clip 1") as caught:
            found.durations()
        assert caught.type is error
        assert found.unchecked_durations.tolist() == [[1, 3, 0, 0, 0, 0, 0, 0], [0] * 8]
        assert sum(failed.tolist() == [False, True] for failed in found.failures().values()) == 1
