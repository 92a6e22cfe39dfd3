"""Every model on the simulated card."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.gpu import scenarios

pytestmark = pytest.mark.full

PRECISIONS = ["fp32", "bf16", "fp16"]
MODELS = ["vits", "styletts2", "kokoro", "xtts"]


@pytest.fixture(scope="module")
def scenario(apart, tmp_path_factory, dataset, tiny_export):
    root = tmp_path_factory.mktemp("simulated")
    shutil.copytree(dataset, root / "data")
    shutil.copytree(tiny_export.parent, root / "base")

    def run(work, **arguments):
        return apart(work, Path(tempfile.mkdtemp(dir=root)), **arguments)

    return run


def assert_a_whole_life(seen):
    stages = seen.pop("stages")
    assert seen == {
        "extra_steps": 1,
        "rollbacks": 1,
        "idle_phases": [],
        "is_finite": True,
        "speaks": True,
        "is_judged": True,
    }
    return stages


@pytest.mark.parametrize("name", scenarios.RUNS)
def test_it_trains_rolls_back_resumes_speaks_and_is_judged(scenario, name):
    precisions = ["bf16"] if name == "light" else PRECISIONS
    seen = scenario(scenarios.whole_life, name=name, precisions=precisions)
    for precision in precisions:
        for stage, step in assert_a_whole_life(seen[precision]).items():
            assert step["operators"] > 50
            assert step["most_reads"] <= (4 if stage == "joint" else 2), (stage, step["readers"])
            assert (stage, step["blocking_uploads"], step["unpinned_bytes"]) == (stage, [], 0)


@pytest.mark.parametrize("name", [*MODELS, "revoice"])
def test_so_it_does_on_apples_gpu_once_that_has_beaten_the_cpu(scenario, name):
    seen = scenario(scenarios.on_a_mac, name=name)
    assert seen["device"] == "mps", seen["log"]
    assert_a_whole_life(seen["life"])
    assert seen["lacking"] == {}


def test_a_mac_that_is_wrong_slow_or_broken_leaves_the_run_to_the_cpu(scenario):
    seen = scenario(scenarios.on_a_poor_mac)
    assert {fault: each["device"] for fault, each in seen.items()} == dict.fromkeys(seen, "cpu")
    assert "differs by" in seen["wrong forward"]["log"]
    assert "grad_norm" in seen["wrong backward"]["log"]
    assert "times as fast" in seen["slow"]["log"]
    assert "no such kernel" in seen["broken"]["log"]


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_and_evaluates_where_one_clip_fits_and_two_do_not(scenario, name):
    seen = scenario(scenarios.on_a_tight_card, name=name)
    assert seen["peaks"][0] < seen["peaks"][1]
    assert 1 in seen["most_items"].values()
    assert (seen["status"], seen["has_spilled"]) == ("finished", False)
    # An untrained XTTS babbles for many times a clip's length, and such a sample is left out.
    assert all(name == "xtts" and "has no samples" in line for line in seen["warnings"])
    assert seen["is_evaluated"]


def test_the_judges_visit_the_card_and_leave_it_or_else_listen_on_the_cpu(scenario):
    roomy, tight = (scenario(scenarios.judged_in_training, gigabytes=each) for each in (8, 0.1))
    assert roomy["bytes_left"] < 0.05e9 < 0.15e9 < roomy["peak_bytes"]
    assert ["no room for the judges" in each["log"] for each in (roomy, tight)] == [False, True]
    for name in ("validation/cer", "validation/naturalness"):
        assert tight["scores"][name] == pytest.approx(roomy["scores"][name], rel=1e-2)
