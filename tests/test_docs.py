import re

from tenuto.models.vits.training.settings import VitsSettings
from tests.support import ROOT, metrics


def test_the_engine_page_opens_with_a_recipe_that_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/engine.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert metrics(tmp_path / "runs/line", "train")[-1]["fit/mse"] < 1e-3


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert [name for name in VitsSettings.model_fields if not re.search(f"`{name}[`.]", page)] == []


def test_the_coqui_page_has_a_script_that_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train.py"])
    page, names = (ROOT / "docs/coqui.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["trainer"].keep_avg_eval["avg_loss"] < 1e-3
