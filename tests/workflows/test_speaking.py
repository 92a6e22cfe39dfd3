import numpy as np
import pytest
import soundfile

import tenuto
from tenuto.audio.files import write_wav
from tenuto.engine import Callback
from tenuto.errors import InputError, NonFiniteSpeechError
from tenuto.workflows import speaking
from tests.full_disk import full_disk
from tests.support import QUICK, hum


@pytest.fixture
def voice(tiny_run, monkeypatch):
    loaded = tenuto.load_voice(tiny_run)
    monkeypatch.setattr(speaking, "load_voice", lambda _: loaded)
    return loaded


def test_a_file_is_spoken_as_its_text_is(voice, tmp_path):
    (tmp_path / "a.txt").write_text("Good morning.\r\nIs it late?", encoding="utf-16")
    tenuto.say_to_file("voice", tmp_path / "a.txt", tmp_path / "a.wav")
    tenuto.say("voice", "Good morning.\nIs it late?", tmp_path / "b.wav")
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


def test_speech_that_is_not_finite_is_refused_and_replaces_nothing(voice, tmp_path):
    voice.model.decoder.register_forward_hook(lambda _, __, output: output * np.nan)
    (out := tmp_path / "a.wav").write_text("earlier")
    with pytest.raises(NonFiniteSpeechError, match="its training diverged"):
        tenuto.say_to_file("voice", "Hello.", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_voice_that_overflows_in_its_last_step_is_not_the_result(dataset, tmp_path):
    class Wrecker(Callback):
        def on_step_end(self, trainer, results):
            if not trainer.progress.recovery.rollbacks:
                for weight in trainer.recipe.parts["text_encoder"].parameters():
                    weight.data.mul_(1e12)

    options = {"preset": "tiny", "steps": 1, "settings": QUICK, "callbacks": [Wrecker()]}
    assert len(tenuto.train(dataset, tmp_path, **options).recovery.rollbacks) == 1
    assert tenuto.say(tmp_path, "Hello.").samples.std() > 0


def test_a_byte_that_is_no_text_is_shown_where_it_is(voice):
    with pytest.raises(InputError, match="not UTF-8 text, after 'A caf'"):
        voice.say("A caf\udce9.")


@pytest.mark.parametrize(
    "command",
    [
        lambda name, _: tenuto.say(name, "Hi"),
        lambda name, _: tenuto.evaluate(name),
        lambda name, _: tenuto.check(name),
        lambda name, _: tenuto.report(name),
        lambda name, out: tenuto.export(name, "piper", out),
        lambda name, out: tenuto.prepare(name, out),
        lambda name, out: tenuto.train(name, out, preset="tiny"),
    ],
)
def test_a_name_that_is_too_long_is_wrong_input(command, tmp_path):
    with pytest.raises(InputError, match="xxx"):
        command("x" * 300, tmp_path)


def test_a_wav_file_is_as_soundfile_writes_it(tmp_path):
    write_wav(tmp_path / "a.wav", 4 * hum(0.1), 16000)
    soundfile.write(tmp_path / "b.wav", (4 * hum(0.1)).clip(-1, 1), 16000, "PCM_16")
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("format", ["wav", "mp3", "m4a", "piper", "coqui"])
def test_a_full_disk_is_named_and_leaves_nothing(tiny_run, tmp_path, format):
    write, *arguments = tenuto.export, format, tmp_path
    if format in ("wav", "mp3", "m4a"):
        write, *arguments = tenuto.say_to_file, "Good morning. " * 3, tmp_path / f"a.{format}"
    with pytest.raises(InputError, match="Free some space"), full_disk():
        write(tiny_run, *arguments)
    assert list(tmp_path.iterdir()) == []
