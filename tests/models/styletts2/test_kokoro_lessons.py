"""The alignment and the losses that Kokoro learns by."""

import itertools
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tenuto.models.styletts2.networks.speech_model import BUILT_IN, load_speech_model
from tenuto.models.styletts2.training.kokoro import objectives, passes, recordings, warping
from tenuto.models.styletts2.training.kokoro.calibration import Calibration
from tenuto.models.styletts2.training.kokoro.comparing import (
    Comparison,
    Differences,
    RunningDifference,
)
from tests.support import hum

SEEDS = st.integers(0, 2**16)


@given(st.integers(2, 5), st.integers(1, 7), SEEDS)
def test_no_path_is_cheaper_than_the_one_found(rows, columns, seed):
    columns, generator = min(columns, 3 * rows - 2), np.random.default_rng(seed)
    costs, is_quiet = generator.random((rows, columns), np.float32), generator.random(rows) < 0.3

    def cost_of(path):
        steps = np.diff(path)
        moving = np.where(is_quiet[1:] & (steps == 0), 0, warping._COSTS_OF_STEPS[steps])
        return costs[np.arange(rows), path].sum() + moving.sum()

    steps = itertools.product(range(4), repeat=rows - 1)
    paths = [[0, *itertools.accumulate(each)] for each in steps if sum(each) == columns - 1]
    found = warping.cheapest_path(costs, is_quiet)
    assert found.tolist() in paths
    assert cost_of(found) == pytest.approx(min(map(cost_of, paths)), abs=1e-5)


@given(st.integers(1, 40), st.integers(0, 60), SEEDS)
def test_durations_are_whole_and_fill_the_clip(tokens, spare, seed):
    frames, generator = tokens + spare, torch.Generator().manual_seed(seed)
    ends = (torch.rand(tokens, generator=generator) ** 3 * frames).sort().values
    durations = warping.durations_between(ends, frames)
    assert durations.min() >= 1
    assert durations.sum() == frames


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30))
def test_an_even_stretch_stretches_each_token(lengths):
    durations = torch.tensor(lengths)
    frames = torch.arange(2 * sum(lengths))
    assert torch.equal(warping.carried_over(durations, frames), durations)
    assert torch.equal(warping.carried_over(durations, frames.repeat_interleave(2)), 2 * durations)


@given(st.lists(st.integers(31, 300), min_size=1, max_size=4), st.integers(40, 500), st.randoms())
def test_a_crop_lies_in_its_surroundings_and_those_in_the_clip(frames, crop_frames, generator):
    waveform = torch.zeros(len(frames), 600 * max(frames))
    batch = SimpleNamespace(frames=frames, waveform=waveform, tokens=waveform)
    with patch.object(passes, "random", generator):
        target = passes.target_in(batch, crop_frames)
    crop, around = target.window, target.surroundings
    edges = [0 * crop.starts, around.starts, crop.starts, crop.starts + crop.frames]
    edges += [around.starts + around.frames, torch.tensor(frames)]
    assert torch.stack(edges).diff(dim=0).min() >= 0


@pytest.mark.parametrize("tokens", [5, 200])
def test_a_clips_own_silence_and_level_do_not_show(tokens):
    def framed(samples):
        clip = SimpleNamespace(audio=SimpleNamespace(read=lambda: samples), tokens=[0] * tokens)
        samples = recordings.framed(clip)
        return samples * recordings.gain_for(samples, recordings.LogMel.for_networks())

    speech = hum(1, rate=24000)
    usual, other = framed(np.pad(speech, 3000)), framed(0.1 * np.pad(speech, (30000, 9000)))
    torch.testing.assert_close(usual, other, atol=1e-4, rtol=1e-3)
    assert len(usual) // 600 == max(tokens, 73)


def test_the_spread_of_the_pitch_counts_though_no_frame_can_be_foreseen():
    generator = torch.Generator().manual_seed(0)
    pitch, lively = 150 * 2 ** (torch.randn(2, 1, 4000, generator=generator) / 4)
    voiced = torch.arange(4000)[None] % 3 > 0
    flat, varied = (
        objectives.melody_losses(each, pitch * voiced, voiced) for each in (0 * pitch + 150, lively)
    )
    assert flat["f0"] < varied["f0"]
    assert varied["f0_spread"] < 0.05 * flat["f0_spread"]


def test_padding_and_the_closing_silence_do_not_enter_the_pace():
    durations, counts = torch.tensor([[12, 2, 3, 2, 9, 7, 1, 0, 0]]), torch.tensor([7])
    spoken = torch.tensor([[1, 3, 2, 2, 1, 1, 1, 30, 30]])
    logits = torch.where(torch.arange(50) < spoken[..., None], 20.0, -20.0)
    assert objectives.rhythm_losses(logits, durations, counts)["pace"] == pytest.approx(0, abs=1e-6)
    logits[0, 1] = logits[0, 7]
    assert objectives.rhythm_losses(logits, durations, counts)["pace"] > 1.3


def test_each_speaker_has_an_average_of_their_own_which_evaluation_leaves_alone():
    running, speakers = RunningDifference(3, 1), torch.tensor([0, 2, 2])
    for _ in range(100):
        found = running.including(torch.tensor([[1.0], [2.0], [4.0]]), speakers)
    assert found.flatten().tolist() == pytest.approx([1, 3, 3])
    running.eval().including(torch.full((3, 1), 9.0), speakers)
    assert running.average.flatten().tolist() == pytest.approx([1, 0, 3])


def test_a_microphones_tilt_counts_apart_from_the_sound():
    speech_model = load_speech_model(BUILT_IN, 16000)
    real = 0.05 * torch.randn(1, 24000, generator=torch.Generator().manual_seed(0))
    scales = Calibration(1, 3, 16)
    scales.measure_floor(0, [real])
    comparison = Comparison(speech_model, scales, Differences(1, 48).eval())
    found = comparison.of_spectra(real + 0.5 * real.roll(1), real, torch.tensor([0]))
    assert found["mel"] < 0.02 < 0.5 < found["tilt"]
