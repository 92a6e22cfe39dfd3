"""What a run makes of settings and clips that have changed, and of those without effect."""

import shutil

import pytest

import tenuto
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.engine import Checkpoint
from tenuto.errors import InputError
from tenuto.workflows.configuration import parse_assignments, read_config
from tenuto.workflows.ranking import with_its_direction
from tests.support import QUICK, assert_same_tensors, metrics, summary


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def data(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("language: en-us", "language: de", "cannot change language from en-us to de"),
        ("seed: 0", "seed: 1", "cannot change seed from 0 to 1"),
        ("seed: 0", "sead: 1", "sead: no such setting"),
    ],
)
def test_an_edit_of_config_yaml_is_refused_by_name(dataset, run, old, new, message):
    edit(run / "config.yaml", old, new)
    with pytest.raises(InputError, match=message):
        tenuto.train(dataset, run, steps=7)


def test_an_edit_of_config_yaml_is_applied_and_logged(dataset, run, caplog):
    edit(run / "config.yaml", "steps: 6\n", "steps: 7\n")
    tenuto.train(dataset, run)
    assert summary(run)["step"] == 7
    assert "Changed steps from 6 to 7" in caplog.text


def test_reordered_rows_resume_exactly_as_the_first_order(dataset, data, run, tmp_path):
    twin = shutil.copytree(run, tmp_path / "twin")
    # As a run from before there was such a note.
    (twin / "resume.json").unlink()
    rows = (data / "metadata.csv").read_text().splitlines(keepends=True)
    (data / "metadata.csv").write_text("".join(reversed(rows)))
    tenuto.train(data, run, steps=7)
    tenuto.train(dataset, twin, steps=7)
    assert_same_tensors(Checkpoint.latest(run).weights(), Checkpoint.latest(twin).weights())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"best_metric": "wer"}, "best_metric: 'wer' .* this run is not judged"),
        ({"best_metric": "recordings/wer"}, "best_metric: .* the same at every step"),
        ({"learning_rate": 50}, "^learning_rate: 50 would move every weight"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(dataset, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=QUICK | settings)


def test_a_score_brings_its_direction():
    assert with_its_direction({"best_metric": "likeness"})["best_is"] == "highest"
    assert with_its_direction({"best_metric": "wer", "best_is": "highest"})["best_is"] == "highest"
    assert "best_is" not in with_its_direction({"best_metric": "mel"})


def test_rebuild_follows_the_learning_rate(dataset, tiny_export, tmp_path):
    rates = []
    for name, given in {"usual": {}, "half": {"learning_rate": 1e-4}}.items():
        settings = QUICK | {"recipe": "light", "evaluate_first": False} | given
        options = {"base": tiny_export, "stages": ["rebuild"], "steps": 1, "settings": settings}
        tenuto.train(dataset, tmp_path / name, **options)
        rates.append(metrics(tmp_path / name, "train")[0]["rebuild/learning_rate/generator"])
    assert read_config(tmp_path / "usual/config.yaml")["learning_rate"] == 2e-4
    assert rates[1] == pytest.approx(rates[0] / 2)


@pytest.mark.parametrize(
    "text",
    [*"|,;:#-*&!%@>?= \t", "||", "\\t", "take #2", "a: b", "...", "007", "C:\\a b", "[", "'"],
)
def test_an_assignment_takes_any_text_as_typed(text):
    assert parse_assignments([f"data.separator={text}"]) == {"data.separator": text}


def test_an_assignment_still_takes_values():
    typed = ["a=1e-4", "b=-3", "c=[x, 1]", "d={e: true}", "f='7'", "g=null", "h=", "i= 2 "]
    found = list(parse_assignments(typed).values())
    assert found == [1e-4, -3, ["x", 1], {"e": True}, "7", None, None, 2]
    assert PrepareSettings(**parse_assignments(["speaker=12"])).speaker == "12"
