"""The simulated card itself, and the engine's use of a card's memory."""

import pytest
import torch

from tests.gpu import toy_scenarios as toys


def test_it_catches_a_tensor_that_is_left_on_the_cpu(apart, tmp_path):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        apart(toys.with_a_tensor_on_the_cpu, tmp_path)


@pytest.mark.parametrize("of_its_own", [0, 1])
def test_it_counts_the_engines_one_read_and_any_other(apart, tmp_path, of_its_own):
    assert apart(toys.reads, tmp_path, of_its_own) == 1 + of_its_own


def test_apples_gpu_refuses_float64_and_notes_an_operator_that_it_lacks(apart):
    assert apart(toys.lacking_on_a_mac, torch.float32) == ["linalg_eig"]
    with pytest.raises(TypeError, match="float64"):
        apart(toys.lacking_on_a_mac, torch.float64)


@pytest.mark.parametrize(
    ("card", "memory_gb", "expected"),
    [
        ({"gigabytes": 0.04}, None, None),
        ({"gigabytes": 0.02}, None, 16),
        ({"gigabytes": 0.02, "taken_gigabytes": 0.009}, None, 8),
        ({}, 0.0045, 4),
    ],
)
def test_32_megabytes_are_split_to_fit_what_is_free(apart, tmp_path, card, memory_gb, expected):
    assert apart(toys.most_items, tmp_path, card, memory_gb=memory_gb) == expected


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_frozen_weights_count_once(apart, tmp_path, device):
    assert apart(toys.most_items, tmp_path, {}, 20, device=device, memory_gb=0.07) is None


@pytest.mark.parametrize("is_capped", [True, False])
def test_the_cap_keeps_a_run_from_spilling_and_ends_with_it(apart, tmp_path, is_capped):
    assert apart(toys.spills_and_last_share, tmp_path, is_capped) == (not is_capped, 1.0)
