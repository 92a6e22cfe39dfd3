import re
import shlex

import pytest
import typer

from tenuto.cli import app
from tenuto.data.settings import DataSettings
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.vits.training.settings import VitsSettings
from tests.support import ROOT, metrics, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def test_every_documented_command_parses():
    commands = typer.main.get_command(app).commands
    shown = [words for page in PAGES for words in commands_in(page) if words[0] == "tenuto"]
    assert len(shown) > 30
    for _, name, *arguments in shown:
        commands[name].make_context(name, arguments)


def test_every_link_between_pages_arrives():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)}

    for page in PAGES:
        for path, anchor in re.findall(r"]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            assert anchor in anchors(page.parent / path if path else page), (page, path, anchor)


def test_the_piper_page_ends_in_speech_from_piper(tiny_run, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/mine").symlink_to(tiny_run, target_is_directory=True)
    monkeypatch.chdir(tmp_path)
    *_, export, speak = commands_in(ROOT / "docs/piper.md")
    app(export[1:], standalone_mode=False)
    speak = [word.replace("medium", "x_low") for word in speak]
    run_python(*(tmp_path / word if "." in word[:-1] else word for word in speak[1:]))
    assert (tmp_path / "hello.wav").stat().st_size > 1000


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
