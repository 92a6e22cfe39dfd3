import json
import os
import re
import shlex
import shutil

import pytest

import tenuto
from tenuto.engine import Callback
from tenuto.errors import InputError
from tenuto.quality.history import Series
from tenuto.quality.report.paths import PathHider
from tenuto.quality.verdict import verdict_on
from tests.engine.toys import fit, gan, sequences
from tests.support import QUICK, summary, write_dataset

HOSTILE = '"><img src=x onerror=alert(1)> & co'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Markup in its name, texts and file names; a missing clip; a skip and a rollback."""
    folder = tmp_path_factory.mktemp("report") / "Anna Smith"
    data = write_dataset(folder / "data", [f"<b>{word}</b>" for word in ("Hi", "No", "So", "Go")])
    with (data / "metadata.csv").open("a") as manifest:
        manifest.write("<img src=y>|Gone.\n")
    run, settings = folder / HOSTILE, QUICK | {"log_every": 1, "evaluate_every": 2}
    tenuto.train(data, run, preset="tiny", steps=4, settings=settings | {"data.keep": ["pace"]})
    skip = {"step": 3, "stage": "train", "kind": "skip", "phase": "generator", "reason": HOSTILE}
    with (run / "metrics.jsonl").open("a") as lines:
        lines.write(json.dumps(skip) + "\n")
    rollback = {"from_step": 3, "to_step": 2, "reason": HOSTILE, "change": "another order"}
    (run / "summary.json").write_text(json.dumps(summary(run) | {"recoveries": [rollback]}))
    return run


@pytest.fixture
def page(run):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        opened, faults, address = browser.new_page(), [], tenuto.report(run).as_uri()
        opened.on("console", lambda message: faults.append(message.text))
        opened.on("request", lambda r: r.url.startswith(("data:", "file:")) or faults.append(r.url))
        opened.goto(address)
        yield opened
        browser.close()
    assert faults == []


@pytest.mark.full
def test_in_a_browser_it_shows_text_as_text_and_plays_by_keyboard(page, run):
    assert page.locator("h1").inner_text() == f"Tenuto report: {HOSTILE}"
    assert page.locator("h2").first.inner_text().endswith("the voice has not been judged.")
    assert shlex.split(page.locator("code").inner_text()) == ["tenuto", "evaluate", "RUN"]
    assert page.locator("b, script, img:not([src^='data:'])").count() == 0
    assert page.locator("q").first.inner_text().startswith("<b>")

    takes = ["The speaker", "Untrained", "Step 2", "Step 4"]
    assert page.locator("figure:has(audio) figcaption").all_inner_texts() == takes * 2
    page.wait_for_function("() => [...document.querySelectorAll('audio')].every(a => a.duration)")
    assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt)")
    charts = page.get_by_role("img", name="highest").count()
    assert charts == page.locator("svg").count() > 5
    assert page.locator("svg .skip").count() == page.locator("svg .rollback").count() == charts

    for key in ("Tab", "Enter", "Tab", "Space"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.ariaLabel") == "The speaker, speech 1"
    assert page.evaluate("document.activeElement.paused") is False
    page.locator("summary").first.press("Enter")
    assert page.get_by_role("cell", name="<img src=y>").is_visible()
    page.set_viewport_size({"width": 320, "height": 600})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_users_text_is_escaped(run):
    text = tenuto.report(run).read_text()
    assert [mark for mark in ("<b>", "<img src=x", "<img src=y") if mark in text] == []
    assert "Rolled back to step 2, with another order: &#34;&gt;&lt;img" in text
    assert "Error, missing: 1" in text


def test_it_names_no_folder_and_says_what_it_holds(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    config = (copy / "config.yaml").read_text().replace("base: null", f"base: {run.parent}/b.onnx")
    (copy / "config.yaml").write_text(config)
    for ended in ({}, {"status": "failed", "stop_reason": f"See {copy}/checkpoints or /var/x/y."}):
        (copy / "summary.json").write_text(json.dumps(summary(run) | ended))
        text = tenuto.report(copy).read_text()
        assert [each for each in ("Smith", str(tmp_path.parent), "/var/") if each in text] == []
    assert "base: b.onnx" in text
    assert ">metadata.csv:5<" in text
    assert "it holds sound (<strong>recordings of the speaker</strong>" in text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"C:\Users\Anna Smith\voice\a.csv:3 and D:\x\b.wav", "a.csv:3 and b.wav"),
        ("'~/anna/a.pt', (/srv/anna/b)", "'a.pt', (b)"),
        ("3 sounds/s and/or https://a.org/b/c, wavs/a/b, </b>", None),
    ],
)
def test_only_absolute_paths_are_shortened(text, shown):
    assert PathHider([r"C:\Users\Anna Smith\voice\a.csv"])(text) == (shown or text)


def test_checkpoints_that_are_still_the_base_are_not_played(dataset, tiny_export, tmp_path):
    settings = QUICK | {"recipe": "light", "evaluate_every": 1}
    tenuto.train(dataset, tmp_path, base=tiny_export, steps=4, settings=settings)
    shutil.copytree(tmp_path / "samples/step-4", tmp_path / "samples/step-5")
    (tmp_path / "summary.json").write_text(json.dumps(summary(tmp_path) | {"step": 5}))
    takes = re.findall(
        '<audio controls aria-label="(.*), speech 1', tenuto.report(tmp_path).read_text()
    )
    assert takes == ["The speaker", "The base", "Step 4"]


@pytest.mark.parametrize("config", [{}, {"model": "of a later Tenuto"}])
def test_a_model_that_it_does_not_know_is_not_called_good(tmp_path, config):
    assert verdict_on(tmp_path, {"status": "finished", "step": 9}, config, None).tone == "open"


def test_it_is_there_during_the_run(dataset, tmp_path):
    seen = []

    class Reader(Callback):
        def on_step_end(self, trainer, results):
            seen.append((tmp_path / "report.html").read_text())

    tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=QUICK, callbacks=[Reader()])
    assert "Training is under way" in seen[0]
    assert "Training finished" in (tmp_path / "report.html").read_text()


def test_a_fault_in_the_report_does_not_end_the_run(dataset, tmp_path, caplog):
    (tmp_path / "report.html").mkdir()
    assert tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=QUICK).step == 1
    assert "report.html is not up to date" in caplog.text


def test_a_recipe_of_ones_own_gets_its_curves_and_bad_lines_are_named(tmp_path):
    fit(gan(sequences([2, 2])), tmp_path, steps=4, log_every=1)
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 5, "sta')
    assert 'aria-label="generator: distance. From' in tenuto.report(tmp_path).read_text()
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write("\n")
    with pytest.raises(InputError, match=r"metrics.jsonl:7: not a line of metrics"):
        tenuto.report(tmp_path)
    with pytest.raises(InputError, match="not a run"):
        tenuto.report(tmp_path / "checkpoints")


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"status": "failed", "stop_reason": "NaN."}, "gave up"),
        ({"status": "interrupted"}, "was stopped"),
        ({"never_updated": ["slm"]}, "slm never learned"),
    ],
)
def test_the_verdict_puts_trouble_first(tmp_path, state, words):
    ended = {"status": "finished", "step": 9} | state
    assert words in verdict_on(tmp_path, ended, {"model": "vits"}, None).headline


def test_a_long_curve_is_thinned_and_keeps_its_extremes():
    series = Series()
    for step in range(10_000):
        series.add(step, 99999 if step == 9990 else 2 * step)
    assert 120 <= len(series.points) <= 240
    assert all(value == 2 * step for step, value in series.points[:-1])
    assert (series.first, series.highest, series.last) == (0, 99999, 19998)
