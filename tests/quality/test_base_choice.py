"""`--from auto`, against a hub that is a folder, and against real voices."""

import json
import logging
import shutil
from unittest.mock import Mock

import pytest
import soundfile
import soxr
import yaml

import tenuto
from tenuto.audio.files import read_audio
from tenuto.errors import InputError
from tenuto.models.interface import PublishedBase, TrainingRequest
from tenuto.models.vits import hub as piper_hub
from tenuto.models.vits.training.plan import clip_rules
from tenuto.models.vits.voice import VitsVoice
from tenuto.workflows import base_choice
from tenuto.workflows.base_choice import nearest_base
from tenuto.workflows.licensing import licence_of
from tests.models.vits.models import small_model
from tests.support import QUICK, hum


class Hub:
    def __init__(self, root, voice):
        self.root, self.voice, self.catalogue, self.asked = root, voice, {}, []

    def publish(self, name, hertz=None, speakers=1, has_model=True, licence=None, training=""):
        locale, voice, quality = name.split("-")
        folder = self.root / locale.partition("_")[0] / locale / voice / quality
        (folder / "samples").mkdir(parents=True)
        if hertz:
            soundfile.write(folder / "samples/speaker_0.mp3", hum(2, hertz), 22050)
        if licence:
            card = f"# Model card for {voice}\n\n* License: {licence}\n\n## Training\n\n{training}"
            (folder / "MODEL_CARD").write_text(card)
        for suffix in ("", ".json") * has_model:
            shutil.copy(f"{self.voice}{suffix}", folder / f"{name}.onnx{suffix}")
        self.catalogue[name] = {"num_speakers": speakers}
        (self.root / "voices.json").write_text(json.dumps(self.catalogue))

    def download(self, repository, file, revision):
        self.asked.append(file)
        if not (self.root / file).exists():
            raise FileNotFoundError("not here")
        return self.root / file


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny_export, caplog):
    caplog.set_level(logging.INFO)
    made = Hub(tmp_path / "hub", tiny_export)
    monkeypatch.setattr("tenuto.weights.hub.hf_hub_download", made.download)
    monkeypatch.setattr("tenuto.weights.hub.try_to_load_from_cache", lambda *_: None)
    # Only pitch is to tell these hums apart.
    monkeypatch.setattr("tenuto.listening.timbre.Timbre.likeness", lambda *_: 0.5)
    return made


def test_a_run_takes_the_nearest_base_and_keeps_it_when_resumed(hub, dataset, tmp_path, caplog):
    for name, hertz in {"en_US-bass": 90, "en_US-alto": 180, "de_DE-twin": 160}.items():
        hub.publish(f"{name}-medium", hertz)
    run = tmp_path / "run"
    tenuto.train(dataset, run, base="auto", steps=4, settings=QUICK)
    assert {file.split("/")[2] for file in hub.asked if ".onnx" in file} == {"alto"}
    assert "with likeness by cepstral statistics" in caplog.text

    hub.publish("en_US-twin-medium", 160)
    assert nearest_base(dataset, {}).source == "piper:en_US-twin-medium"
    assert tenuto.train(dataset, run, base="auto", steps=5).step == 5
    assert yaml.safe_load((run / "config.yaml").read_text())["base"] == "piper:en_US-alto-medium"


@pytest.mark.usefixtures("no_extra")
def test_what_was_opened_to_choose_is_not_opened_again(hub, dataset, tmp_path, monkeypatch, caplog):
    hub.publish("en_US-alto-medium", 180)
    monkeypatch.delattr("tenuto.workflows.requests.open_voice")
    judged = {"quality.share": 0.1, "quality.sentences": 1, "quality.speaker_model": "auto"}
    settings = QUICK | judged | {"stages": ["train"]}
    tenuto.train(dataset, tmp_path / "run", base="auto", steps=1, settings=settings)
    assert "Checkpoints are ranked by likeness" in caplog.text
    assert caplog.text.count("which are rougher than CAM++") == 1


def test_a_base_that_cannot_be_had_is_named_and_the_next_is_taken(hub, dataset, caplog):
    hub.publish("en_US-gone-medium", has_model=False)
    hub.publish("en_US-twin-medium", 160, has_model=False)
    with pytest.raises(InputError, match=r"no published voice of en-us could be opened.*not here"):
        nearest_base(dataset, {})
    hub.publish("en_US-bass-medium", 90)
    assert nearest_base(dataset, {}).source == "piper:en_US-bass-medium"
    assert [line for line in caplog.messages if "gone" in line or "twin" in line] == [
        "Passed over: piper:en_US-gone-medium, piper:en_US-twin-medium (not here)."
    ]
    assert tenuto.check(dataset, base="auto").trainable


def test_the_dialect_that_is_asked_for_outweighs_an_octave(hub, dataset):
    hub.publish("en_GB-twin-medium", 160)
    assert nearest_base(dataset, {}).source == "piper:en_GB-twin-medium"
    hub.publish("en_US-bass-medium", 90)
    assert nearest_base(dataset, {}).source == "piper:en_US-bass-medium"
    for language in ("en", "en-gb-x-rp"):
        assert nearest_base(dataset, {"language": language}).source == "piper:en_GB-twin-medium"


def test_a_low_sample_rate_must_be_clearly_nearer(hub, dataset):
    hub.publish("en_US-twin-low", 160)
    hub.publish("en_US-bass-medium", 90)
    assert nearest_base(dataset, {}).source == "piper:en_US-twin-low"
    hub.publish("en_US-alto-medium", 180)
    assert nearest_base(dataset, {}).source == "piper:en_US-alto-medium"


def test_each_voice_counts_once_and_a_crowd_only_where_there_is_no_other(hub):
    for name in ("de_DE-ida-low", "de_DE-ida-high", "de_DE-ida-medium", "zh_CN-li-x_low"):
        hub.publish(name)
    for name in ("de_DE-crowd-medium", "ja_JP-crowd-medium"):
        hub.publish(name, speakers=9)
    expected = {"de": "de_DE-ida-medium", "cmn": "zh_CN-li-x_low", "ja": "ja_JP-crowd-medium"}
    for language, name in expected.items():
        assert [base.source for base in piper_hub.published_bases(language)] == [f"piper:{name}"]


def test_a_model_without_a_catalogue_is_refused(hub, dataset, tmp_path):
    with pytest.raises(InputError, match="xtts has no catalogue"):
        tenuto.train(dataset, tmp_path / "run", base="auto", model="xtts")


def test_a_language_without_a_voice_takes_an_english_one_and_says_so(hub, dataset, caplog):
    hub.publish("en_US-alto-medium", 180)
    hub.publish("de_DE-gone-medium", 160, has_model=False)
    for language, why in {"fi": "is published", "de": "could be opened"}.items():
        assert nearest_base(dataset, {"language": language}).source == "piper:en_US-alto-medium"
        assert f"No voice of {language} {why}, so an English one is the base" in caplog.text
    hub.publish("de_DE-bass-medium", 90)
    assert nearest_base(dataset, {"language": "de"}).source == "piper:de_DE-bass-medium"


def test_a_freer_licence_outweighs_an_octave_and_only_the_freest_are_heard(hub, dataset):
    ever_freer = [
        ("twin", 160, "CC BY-NC-SA 4.0", ""),
        ("alto", 180, "CC0", "Finetuned from U.S. English lessac voice (medium quality)."),
        ("tenor", 120, "CC BY 4.0", "Trained from scratch."),
        ("bass", 80, "public domain", "Finetuned from Kristin (above) on medium quality."),
    ]
    for name, hertz, licence, training in ever_freer:
        hub.publish(f"en_US-{name}-medium", hertz, licence=licence, training=training)
        hub.asked.clear()
        assert nearest_base(dataset, {}).source == f"piper:en_US-{name}-medium"
        assert {file.split("/")[2] for file in hub.asked if ".mp3" in file} == {name}


def test_the_licence_is_told_and_lies_beside_exports_of_any_descent(hub, dataset, tmp_path, caplog):
    hub.publish("en_US-alto-medium", 180, licence="CC BY-NC 4.0")
    first, second = tmp_path / "first", tmp_path / "second"
    tenuto.train(dataset, first, base="auto", steps=4, settings=QUICK)
    assert "Licence of piper:en_US-alto-medium: CC BY-NC 4.0" in caplog.text
    shutil.rmtree(hub.root)
    exported = tenuto.export(first, "piper", tmp_path / "out")
    tenuto.train(dataset, second, base=exported, steps=4, settings=QUICK)
    shutil.rmtree(exported.parent)
    notice = tenuto.export(second, "piper", tmp_path / "again").with_suffix(".licence.txt")
    assert "Licence: CC BY-NC 4.0\nUse: It forbids" in notice.read_text()
    assert str(tmp_path) not in notice.read_text()


def test_a_run_from_scratch_does_not_resume_from_a_base(hub, dataset, tiny_run, tmp_path):
    with pytest.raises(InputError, match="cannot change base"):
        tenuto.train(dataset, shutil.copytree(tiny_run, tmp_path / "run"), base="auto")
    assert hub.asked == []


@pytest.mark.usefixtures("no_hub")
def test_without_a_speaker_model_likeness_still_outweighs_a_near_pitch(ljspeech, monkeypatch):
    own = read_audio(ljspeech / "wavs/LJ001-0001.wav", 16000, 30)
    # A hum at just the speaker's pitch.
    samples = {"hum": hum(5, 225, 16000), "herself": soxr.resample(own, 16000, 16500)}
    bases = [PublishedBase(name, None) for name in samples]
    monkeypatch.setattr(base_choice, "family", lambda _: Mock(published_bases=lambda _: bases))
    monkeypatch.setattr(base_choice, "_speech_of", lambda base, _: [samples[base.source]])
    monkeypatch.setattr(base_choice, "open_voice", str)
    assert nearest_base(ljspeech, {}).source == "herself"


@pytest.mark.full
def test_real_recordings_choose_the_voice_that_was_made_from_them(ljspeech, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    read = piper_hub.read_json_object
    assert "piper:en_US-john-medium" in [base.source for base in piper_hub.published_bases("en")]
    few = ("en_US-john-medium", "en_GB-cori-high", "en_US-ljspeech-medium")
    monkeypatch.setattr(piper_hub, "read_json_object", lambda p: {n: read(p)[n] for n in few})
    assert nearest_base(ljspeech, {}).source == "piper:en_US-ljspeech-medium"
    assert "Passed over" not in caplog.text
    assert licence_of("piper:en_US-ljspeech-medium").terms == "public domain"
    print(*(line for line in caplog.messages if "nearest" in line))


@pytest.mark.parametrize(
    ("given", "phonemes"),
    [
        ({"language": "en-gb"}, "en-us"),
        ({"language": "en-gb", "recipe": "light"}, "en-us"),
        ({"language": "en-gb", "recipe": "full"}, "en-gb"),
        ({"language": "de"}, "de"),
    ],
)
def test_a_frozen_text_encoder_keeps_the_phonemes_of_its_dialect(dataset, given, phonemes):
    request = TrainingRequest(dataset, given, base=VitsVoice(small_model()))
    assert clip_rules(request)[0].front_end.language == phonemes


def test_the_export_is_named_for_the_speakers_dialect(dataset, tiny_export, tmp_path):
    for steps in (3, 4):
        options = {"base": tiny_export, "language": "en-gb", "steps": steps, "settings": QUICK}
        tenuto.train(dataset, tmp_path / "run", **options)
    exported = tenuto.export(tmp_path / "run", "piper", tmp_path / "out")
    assert exported.name.startswith("en_GB-")
    assert json.loads(exported.with_suffix(".onnx.json").read_text())["espeak"]["voice"] == "en-us"
