"""Aligning recordings without a posterior encoder."""

from itertools import combinations

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from tenuto.audio.sound_maps import SoundMap
from tenuto.models.vits.training.revoicing.aligning import Aligner, Take, best_durations


@given(st.integers(1, 4), st.integers(0, 6), st.integers(1, 4), st.integers(0, 1000))
def test_the_search_finds_the_best_of_all_durations(tokens, spare, reach, seed):
    frames, generator = tokens + spare, np.random.default_rng(seed)
    scores, costs = generator.normal(size=(tokens, frames)), generator.random((tokens, reach))
    costs[:, -1] = costs.max(1)

    def total(durations):
        owners = np.repeat(np.arange(tokens), durations)
        paid = costs[np.arange(tokens), np.minimum(durations, reach) - 1]
        return scores[owners, np.arange(frames)].sum() - paid.sum()

    every = [np.diff([0, *cuts, frames]) for cuts in combinations(range(1, frames), tokens - 1)]
    found = best_durations(scores, costs)
    assert found.min() >= 1
    assert np.isclose(total(found), max(map(total, every)))


def test_another_speakers_durations_and_pauses_are_found():
    torch.manual_seed(0)
    symbols, base = torch.randn(12, 16), torch.randn(16, 8) / 4
    speaker, takes, truth = base + torch.randn(16, 8) / 8, [], []
    for _ in range(10):
        tokens = torch.cat([torch.randperm(11), torch.tensor([11]), torch.randperm(11)])
        priors = symbols[tokens]
        durations, may_pause = torch.randint(2, 7, (23,)), torch.arange(23) == 11
        durations[11] = 45
        sound = (priors @ speaker).repeat_interleave(durations, 0)
        sound[may_pause.repeat_interleave(durations), 0] = -9
        sound += 0.2 * torch.randn_like(sound)
        takes.append(Take(sound, tokens, priors, torch.full((23,), 3.0), may_pause))
        truth.append(durations)
    heard = symbols.repeat(20, 1)
    aligner = Aligner(takes, SoundMap.fit(heard, heard @ base + torch.randn(240, 8) / 2, 0.1))
    errors = torch.cat([aligner.durations(take) for take in takes]) - torch.cat(truth)
    assert (errors.abs() <= 1).float().mean() > 0.95
    assert errors[11::23].abs().max() <= 1
