import shutil

import pytest
import torch

from tests.engine import test_accumulation, test_joint_stage
from tests.engine.rank_scenarios import UNEVEN, vits_gradients
from tests.engine.test_resume import two_stages
from tests.engine.toys import fit, joined, sequences
from tests.support import LOOPBACK, assert_same_tensors, relative_error, run_python, torchrun

PAIRS = [joined(sequences(UNEVEN)[start : start + 2]) for start in range(0, len(UNEVEN), 2)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, dataset):
    folder = tmp_path_factory.mktemp("ranks")
    script = ["-m", "tests.engine.rank_scenarios", folder, dataset]
    run_python(*torchrun(nodes=1, processes=2), *script, **LOOPBACK)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank-{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize(
    ("scenario", "order"),
    [("alternating",) * 2, ("simultaneous",) * 2, ("memory", "alternating")],
)
def test_uneven_shards_equal_one_rank_with_the_doubled_batch(ranks, scenario, order):
    assert_same_tensors(ranks[0][scenario], ranks[1][scenario])
    expected = test_accumulation.by_hand(PAIRS * 2, order)
    torch.testing.assert_close(ranks[0][scenario], expected, rtol=0, atol=1e-6)


def test_the_joint_stage_with_a_phase_that_one_rank_skips(ranks):
    usable = [test_joint_stage.long_items(batch) is not None for batch in sequences(UNEVEN)]
    assert any(usable[at] != usable[at + 1] for at in (0, 2, 4))
    assert_same_tensors(ranks[0]["joint"], ranks[1]["joint"])
    expected = test_joint_stage.by_hand(PAIRS)
    torch.testing.assert_close(ranks[0]["joint"], expected, rtol=0, atol=1e-6)


def test_after_a_first_step_gradients_leave_during_backward_and_only_once(ranks):
    first, *later = ranks[1]["sends"]
    assert len(first) > 4
    assert not any(first)
    assert later == [[True] * len(first)] * 2


def test_shards_are_disjoint_and_cover_the_data(ranks):
    assert [rank["shards"] for rank in ranks] == [[0, 2, 4, 6], [1, 3, 5]]


def test_nan_on_one_rank_makes_both_skip_and_roll_back(ranks):
    assert ranks[0]["nan"] == ranks[1]["nan"] == (pytest.approx(3.0), {"climb": 8}, 1)


def test_a_background_save_that_fails_does_so_for_both(ranks):
    assert ranks[0]["saves"] == ranks[1]["saves"] == [0, 4, 6, 8, 10, 12]
    assert ranks[0]["failed saves"] == ranks[1]["failed saves"] == "DiskError"


def test_weights_and_buffers_stay_identical_across_stages_timed_in_minutes(ranks):
    assert_same_tensors(ranks[0]["stages"], ranks[1]["stages"])


def test_a_signal_to_one_rank_stops_both_and_resume_restores_each_ranks_noise(ranks):
    assert [rank["exit code"] for rank in ranks] == [143, 143]
    assert_same_tensors(ranks[1]["resumed"], ranks[0]["straight"])


def test_a_run_of_two_ranks_resumes_on_one(folder, tmp_path):
    run = shutil.copytree(folder / "resumed", tmp_path / "run")
    assert fit(two_stages([]), run, steps=13).progress.updates["generator"] == 13
    assert "Changed devices from 2 to 1" in (run / "train.log").read_text()


def test_vits_gradients_equal_one_ranks_with_the_doubled_batch(ranks, dataset, tmp_path):
    assert_same_tensors(ranks[0]["vits"], ranks[1]["vits"])
    alone = vits_gradients(dataset, tmp_path, batch_size=6)
    errors = {part: relative_error(ranks[0]["vits"][part], alone[part]) for part in alone}
    print(errors)
    assert len(errors) == 7
    assert max(errors.values()) < 1e-5, errors
