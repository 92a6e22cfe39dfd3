"""From a microphone to a Piper voice, in Chromium and by keyboard alone.

axe sees each state narrow or wide, and light or dark, by turns. With TENUTO_SCREENSHOTS set to a
folder it sees all four, and each is pictured there.
"""

import os
import re
import shutil
import zipfile
from itertools import cycle

import numpy as np
import pytest
import soundfile
import soxr

import tenuto
from tenuto.data.manifest import read_listing
from tenuto.data.settings import DataSettings
from tests.support import run_python, summary
from tests.web.studio.running import Studio, until

pytestmark = pytest.mark.full

HOSTILE = '<img src=x onerror="alert(1)"> & <b>more</b>'
_RATE = 44_100
_LOOKS = [(390, "dark"), (1280, "dark"), (390, "light"), (1280, "light")]


class Visitor:
    def __init__(self, page):
        from playwright.sync_api import expect

        self.page, self.expect, self.faults = page, expect, []
        self._looks = cycle(_LOOKS)
        expect.set_options(timeout=120_000)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda said: "to load" in said.text or self.faults.append(said.text))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or self.faults.append(r.url))

    def reach(self, role, name):
        """With Tab, as someone without a mouse would."""
        target = self.page.get_by_role(role, name=name).first
        self.expect(target).to_be_visible()
        for key in ["Tab"] * 60 + ["Shift+Tab"] * 120:
            if target.evaluate("element => element === document.activeElement"):
                return target
            self.page.keyboard.press(key)
        raise AssertionError(f"Tab does not reach {name}")

    def press(self, name, role="button"):
        self.reach(role, name)
        self.page.keyboard.press("Enter")

    def type(self, name, text, role="textbox"):
        self.reach(role, name)
        self.page.keyboard.press("ControlOrMeta+A")
        self.page.keyboard.type(text)

    def sees(self, text):
        self.expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def inspect(self, name):
        from axe_playwright_python.sync_playwright import Axe

        folder = os.environ.get("TENUTO_SCREENSHOTS")
        for width, scheme in _LOOKS if folder else [next(self._looks)]:
            self.page.set_viewport_size({"width": width, "height": 720})
            self.page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            if folder:
                self.page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, name
            found = Axe().run(self.page, options={"resultTypes": ["violations"]})
            assert found.violations_count == 0, f"{name}: {found.generate_report()}"


@pytest.fixture
def spoken(ljspeech, tmp_path):
    """What the microphone hears, over and over."""
    samples, rate = soundfile.read(ljspeech / "wavs/LJ001-0002.wav")
    samples = np.pad(soxr.resample(samples, rate, _RATE), (_RATE // 4, _RATE // 2))
    soundfile.write(tmp_path / "microphone.wav", samples, _RATE)
    return soundfile.read(tmp_path / "microphone.wav")[0]


@pytest.fixture
def studio(tmp_path):
    yield (running := Studio(tmp_path / "studio"))
    running.close()


@pytest.fixture
def visitor(spoken, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    from playwright.sync_api import sync_playwright

    heard = f"--use-file-for-fake-audio-capture={tmp_path / 'microphone.wav'}"
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--deny-permission-prompts", heard]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield (found := Visitor(browser.new_page()))
        browser.close()
    assert found.faults == []


def test_from_a_microphone_to_a_voice_that_piper_speaks(visitor, studio, spoken, ljspeech):
    data, run = studio.folder / "my-voice", studio.folder / "runs/my-voice"
    _begin(visitor, studio)
    _record(visitor, data, spoken)
    _import(visitor, data, ljspeech)
    _review(visitor, data)
    _train(visitor, studio, run)
    archive = _listen(visitor, run)

    with zipfile.ZipFile(archive) as packed:
        packed.extractall(out := studio.folder / "unpacked")
    (model,) = out.glob("*.onnx")
    run_python("-m", "piper", "-m", model, "-f", out / "hello.wav", "--", "Hello there.")
    samples, rate = soundfile.read(out / "hello.wav")
    assert len(samples) > rate / 10
    assert np.abs(samples).max() > 0.01
    assert (out / "pronunciations.txt").read_text() == "SQL|sequel\n"
    voice = tenuto.load_voice(model)
    assert np.array_equal(voice.say("SQL").samples, voice.say("sequel").samples)
    assert model.name in (out / "README.txt").read_text()


def _begin(visitor, studio):
    visitor.page.goto(studio.url)
    visitor.type("Name", "a/b")
    visitor.press("Begin")
    visitor.sees("A name has up to 60")
    visitor.inspect("begin-error")
    visitor.type("Name", "my-voice")
    visitor.press("Begin")
    visitor.sees("Sentence 1 of")
    for step, words in (("Review", "no clips yet"), ("Listen", "no voice yet")):
        visitor.press(step, "link")
        visitor.sees(words)
        visitor.inspect(f"{step.lower()}-empty")
    visitor.press("Record", "link")
    visitor.sees("Sentence 1 of")
    visitor.inspect("record-empty")


def _record(visitor, data, spoken):
    page, prompts = visitor.page, []
    page.keyboard.press("r")
    visitor.sees("may not use the microphone")
    page.context.grant_permissions(["microphone"])

    def take():
        page.keyboard.press("r")
        visitor.sees("Speak now")
        page.wait_for_timeout(2000)
        page.keyboard.press("r")

    for number in range(1, 6):
        visitor.sees(f"Sentence {number} of")
        prompts.append(page.locator(".prompt").inner_text())
        if number == 2:
            page.route("**/api/take?*", lambda route: route.abort())
        take()
        if number == 2:
            visitor.sees("1 take not saved yet")
            visitor.inspect("record-error")
            page.unroute("**/api/take?*")
        visitor.sees(re.compile("^Saved"))
        if number == 3:
            page.keyboard.press("h")
            take()
            visitor.sees(re.compile("^Saved"))
        visitor.sees(f"in {number} clip")
        if number == 5:
            visitor.inspect("record")
        page.keyboard.press("n")
    assert [entry.text for entry in read_listing(data, DataSettings()).entries] == prompts

    # Nothing has touched the level or the sound: the first take is the microphone's file.
    first, rate = soundfile.read(min(data.glob(".studio/takes/*.wav")), always_2d=True)
    assert rate == _RATE
    heard = first[rate // 2 : rate, 0]
    size = 2 * len(spoken)
    fit = np.fft.irfft(np.fft.rfft(np.tile(spoken, 2)) * np.fft.rfft(heard, size).conj(), size)
    at = fit.argmax() % len(spoken)
    assert np.abs(heard - np.tile(spoken, 2)[at : at + len(heard)]).max() < 1e-4


def _import(visitor, data, ljspeech):
    page = visitor.page
    clips = [soundfile.read(ljspeech / f"wavs/LJ001-000{n}.wav")[0] for n in (1, 4, 6, 8)]
    recording = data.parents[1] / "a talk.flac"
    soundfile.write(recording, np.concatenate([np.pad(c, (0, 30_000)) for c in clips]), 22050)
    page.get_by_label("Drop recordings").set_input_files(recording)
    visitor.reach("combobox", "Transcription")
    page.keyboard.press("End")
    visitor.press(re.compile("^Import$"))
    visitor.sees("Stop importing")
    visitor.inspect("import")
    visitor.sees("Imported.")
    assert "true printed book" in (data / "metadata.csv").read_text()


def _review(visitor, data):
    page, manifest = visitor.page, data / "metadata.csv"
    before = manifest.read_text()
    # The page asks for a check, which other tests run.
    page.route("**/api/check?*transcripts*", lambda route: route.fulfill(json=False))
    with page.expect_response("**/api/check?*transcripts*"):
        visitor.press("Review", "link")
    visitor.type("Text of", "=1+1")
    page.keyboard.press("Enter")
    visitor.sees("formula")
    visitor.inspect("review-error")
    visitor.type("Text of", HOSTILE)
    page.keyboard.press("Enter")
    visitor.sees("Last change: Correct")
    visitor.press("Play")
    visitor.press("Trim")
    visitor.reach("slider", "End")
    page.keyboard.press("PageDown")
    visitor.inspect("review")
    visitor.press("Keep this part")
    visitor.sees("Last change: Trim")
    visitor.press("Leave out")
    visitor.sees("Last change: Leave out")
    assert HOSTILE not in manifest.read_text()

    page.reload()
    visitor.press("Undo")
    visitor.sees("Undone: Leave out")
    assert re.search(rf"-trim1\|{re.escape(HOSTILE)}\n", manifest.read_text())
    assert page.locator("main img").count() == 0
    for label in ("Trim", "Correct"):
        page.keyboard.press("ControlOrMeta+z")
        visitor.sees(f"Undone: {label}")
    assert manifest.read_text() == before


def _train(visitor, studio, run):
    page, manifest = visitor.page, studio.folder / "my-voice/metadata.csv"
    # The microphone did not say what the takes' texts do, and `train` would refuse so many.
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[4:]))
    visitor.press(re.compile(r"^3 Train"), "link")
    visitor.sees("Licence: public domain")
    visitor.inspect("train-empty")
    visitor.reach("radio", "Piper")
    page.keyboard.press("ArrowDown")
    visitor.sees("Licence: Apache-2.0")
    page.keyboard.press("ArrowDown")
    visitor.type("Minutes", "30", "spinbutton")
    visitor.press("Start training")
    visitor.sees(re.compile(r"Step \d+, about \d+ minutes left"))

    studio.kill()
    visitor.sees("does not answer")
    visitor.inspect("train-error")
    studio.start()
    page.reload()
    visitor.sees(re.compile(r"Step \d+, about"))
    visitor.sees("Your recording")
    visitor.inspect("train")
    visitor.press("Stop")
    visitor.sees("Stopped at step")
    stopped = summary(run)
    assert stopped["status"] == "interrupted"
    assert (run / f"checkpoints/step-{stopped['step']}").is_dir()

    visitor.press("Resume")
    state = {"run": "runs/my-voice"}
    until(lambda: studio.client.get("run", params=state).json()["step"] > stopped["step"] + 1)
    visitor.press("Stop")
    visitor.sees("Stopped at step")
    assert summary(run)["step"] > stopped["step"]


def _listen(visitor, run):
    page = visitor.page
    visitor.press("Listen to it", "link")
    visitor.type("Type anything", "...")
    page.keyboard.press("Enter")
    visitor.sees("nothing to speak")
    visitor.inspect("listen-error")
    visitor.type("Type anything", "I like SQL.")
    for name in (f"Newest, step {summary(run)['step']}", "Speak with Step"):
        with page.expect_response("**/api/say?*") as spoken:
            visitor.press(name)
        assert spoken.value.ok
    visitor.type("Word", "SQL")
    visitor.type("Sounds like", "sequel")
    page.keyboard.press("Enter")
    visitor.sees("as sequel")
    assert page.evaluate("[...document.querySelectorAll('audio')].every(a => a.duration > 0)")
    with page.expect_download(timeout=180_000) as download:
        visitor.press("Export and download")
    visitor.inspect("listen")
    return download.value.path()
