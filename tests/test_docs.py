import re

import pytest

from tenuto.data.settings import DataSettings
from tenuto.models.styletts2.training.settings import StyleTts2Settings
from tenuto.models.vits.training.settings import VitsSettings
from tests.support import ROOT, metrics


def test_the_engine_page_opens_with_a_recipe_that_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/engine.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert metrics(tmp_path / "runs/line", "train")[-1]["fit/mse"] < 1e-3


@pytest.mark.parametrize(
    ("settings", "pages"),
    [
        (VitsSettings, ["settings"]),
        (DataSettings, ["settings"]),
        (StyleTts2Settings, ["settings", "styletts2"]),
    ],
)
def test_every_setting_is_documented(settings, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in pages)
    assert [name for name in settings.model_fields if not re.search(f"[`.]{name}[`.]", text)] == []


def test_the_coqui_page_has_a_script_that_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train.py"])
    page, names = (ROOT / "docs/coqui.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["trainer"].keep_avg_eval["avg_loss"] < 1e-3
