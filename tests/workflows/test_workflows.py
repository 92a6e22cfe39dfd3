import shutil

import numpy as np
import pytest
import soundfile

import tenuto
from tenuto.engine.storage import checkpoint
from tenuto.errors import InputError
from tenuto.models.settings import nested
from tenuto.workflows import demonstration
from tenuto.workflows.configuration import parse_assignments, read_config
from tests.support import AT_ONCE, summary


def test_the_public_api_resolves():
    assert all(getattr(tenuto, name).__name__ == name for name in tenuto.__all__)


def test_settings_are_read_as_people_mean_them(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "\ufefflanguage: no\r\nlosses:\r\n  kl: 1e-4\r\nlosses.mel: 9\r\n"
    )
    assert read_config(path) == {"language": "no", "losses": {"kl": 1e-4, "mel": 9}}
    assigned = parse_assignments(
        ["data.columns=[audio,text]", "clip_norm=null", "train_text=false"]
    )
    assert nested(assigned) == {
        "data": {"columns": ["audio", "text"]},
        "clip_norm": None,
        "train_text": False,
    }


@pytest.mark.parametrize(
    "text",
    [
        "```yaml\nsteps: 8\ndata:\n  lexicon: a\xa0b\n```",
        "steps:\xa08\ndata:\n\xa0\xa0lexicon:\xa0a\xa0b",
        "steps:\t8\n\t\ndata:\n\tlexicon: a\xa0b",
    ],
)
def test_a_config_that_was_pasted_or_typed_with_tabs(tmp_path, text):
    (path := tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    assert read_config(path) == {"steps": 8, "data": {"lexicon": "a\xa0b"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\nsteps: 2", ":2: .*repeated"),
        ("a: 1\n b: [", ":2: not valid YAML"),
        ("a:\n  b: 1\n\tc: 2", ":3: indented with a tab"),
        ("- steps", ":1: expected settings"),
        ("a: &x [1]\nb: *x", ":2: .*aliases"),
    ],
)
def test_a_bad_config_names_its_line(tmp_path, text, message):
    (path := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=r"c\.yaml" + message):
        read_config(path)


def test_long_text_is_spoken_sentence_by_sentence(tiny_run, monkeypatch):
    voice, lengths = tenuto.load_voice(tiny_run), []
    speak = voice.model.speak
    monkeypatch.setattr(
        voice.model, "speak", lambda t, *rest: lengths.append(len(t)) or speak(t, *rest)
    )
    one = voice.say("Good morning.").samples
    many = voice.say("Good morning. Is it late? " + "and on, " * 100).samples
    np.testing.assert_array_equal(many[: len(one)], one)
    assert len(lengths) > 4
    assert max(lengths) <= 2 * 300 + 3


def test_the_seed_and_the_speaker_decide_the_speech(two_speaker_run):
    voice = tenuto.load_voice(two_speaker_run)
    options = [{}, {"speaker": "Ana"}, {"speaker": "Zoë B"}, {"seed": 1}, {"language": "de"}]
    usual, same, *others = (voice.say("Hello.", **each).samples for each in options)
    assert np.array_equal(usual, same)
    assert not any(np.array_equal(usual, other) for other in others)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Hi", {"speaker": "Bo"}, "Choose from: Ana, Zoë B"),
        ("Hi", {"reference": "a.wav"}, "no reference audio"),
        ("Hi", {"out": "a.wma"}, "end the name in .wav, .mp3"),
        (" ... ", {}, "nothing to speak"),
        ("a" * 100_001, {}, "over 100,000 characters"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_say_refuses_what_it_cannot_do(two_speaker_run, text, options, message):
    with pytest.raises(InputError, match=message):
        tenuto.say(two_speaker_run, text, **options)


def test_the_demo_leaves_its_samples(tiny_export, two_speaker_run, tmp_path, monkeypatch):
    def by_steps(*places, base, minutes):
        """A few seconds would not be enough on every machine."""
        assert minutes == 7
        tenuto.train(*places, base=base, steps=4, settings=AT_ONCE)

    monkeypatch.setattr(demonstration, "train", by_steps)
    monkeypatch.setattr(demonstration, "_CORPUS_SENTENCES", 8)
    tenuto.demo(tmp_path, minutes=7, base=str(tiny_export), target=str(two_speaker_run))
    before, target, after = (
        soundfile.read(tmp_path / f"{n}.wav")[0] for n in ("before", "target", "after")
    )
    assert not np.array_equal(before, after)
    assert not np.array_equal(target, after)
    assert summary(tmp_path / "run")["status"] == "finished"
    assert len(list((tmp_path / "piper").glob("*.onnx"))) == 1


def test_a_resume_hashes_its_checkpoint_once(dataset, tiny_run, tmp_path, monkeypatch):
    run, hashed, digest = shutil.copytree(tiny_run, tmp_path / "run"), [], checkpoint.file_sha256
    monkeypatch.setattr(checkpoint, "file_sha256", lambda path: hashed.append(path) or digest(path))
    tenuto.train(dataset, run)
    assert [path.name for path in hashed] == ["model.safetensors", "training.safetensors"]
