import re
import shutil

from tenuto.models.settings import RunSettings
from tenuto.models.xtts.spec import Sampling
from tenuto.models.xtts.training.settings import XttsSettings
from tests.support import ROOT

PAGE = (ROOT / "docs/xtts.md").read_text(encoding="utf-8")


def test_every_setting_is_documented():
    own = XttsSettings.model_fields.keys() - RunSettings.model_fields.keys()
    assert [name for name in [*own, *Sampling.model_fields] if f"`{name}" not in PAGE] == []


def test_the_example_streams(base_run, dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(base_run, "RUN")
    shutil.copy(dataset / "wavs/c0.wav", "me.wav")
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert re.fullmatch(r"([1-9]\d* 24000\n)+", capsys.readouterr().out)
