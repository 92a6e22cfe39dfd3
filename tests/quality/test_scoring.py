"""Choosing the speaker model, and what makes judging quick."""

from types import SimpleNamespace

import pytest
import soxr
import torch

from tenuto.audio.files import read_audio
from tenuto.errors import InputError
from tenuto.listening import speaker
from tenuto.listening.timbre import Timbre
from tenuto.quality.judge import Judge, Utterance
from tests.support import hum

pytestmark = pytest.mark.usefixtures("no_extra")


def test_without_the_hub_likeness_still_knows_a_speaker_and_says_how(ljspeech, caplog):
    model = speaker.open_speaker_model()
    assert "Likeness is by cepstral statistics" in caplog.text
    clips = [read_audio(ljspeech / f"wavs/LJ001-000{n}.wav", 16000, 30) for n in range(1, 9)]
    target = model.embed(clips[:4])
    same, quiet, higher, far = (
        model.likeness(
            model.embed([gain * soxr.resample(c, 16000, rate) for c in clips[4:]]), target
        )
        for gain, rate in ((1, 16000), (0.1, 16000), (1, 14500), (1, 22000))
    )
    assert quiet == pytest.approx(same, abs=1e-3)
    assert same > 0.9 > higher > 0.5 > far


def test_a_speaker_model_that_was_asked_for_never_falls_back(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "empty").mkdir()
    messages = {
        tmp_path: "not the weights of CAM",
        tmp_path / "empty": "has 0 .bin or .pt files",
        tmp_path / "gone.pt": "no such file",
        "owner/name/weights.bin": "weights.bin could not be downloaded from owner/name",
    }
    for source, message in messages.items():
        with pytest.raises(InputError, match=message):
            speaker.open_speaker_model(str(source))


def test_recordings_are_heard_once_by_each_set_of_judges(tmp_path, monkeypatch):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path))
    calls, embed = [], Timbre.embed
    monkeypatch.setattr(Timbre, "embed", lambda *both: calls.append(1) or embed(*both))

    def heard(hertz):
        judge = Judge("en-us", "base", "cpu")
        recordings = [Utterance("Hm.", hum(1, at, 16000)) for at in (hertz, 200)]
        return judge.meet(recordings), len(calls)

    first = heard(100)
    assert heard(100) == first == (first[0], 1)
    next(tmp_path.glob("judged/*.json")).write_text("{")
    assert heard(100) == (first[0], 2)
    assert heard(110)[1] == 3
    monkeypatch.setattr(Timbre, "identity", "another")
    assert heard(100)[1] == 4


@pytest.mark.parametrize(
    ("joined", "asked", "wer"),
    [("one two three fore", [1], 0.25), ("one two", [1, 2], 0), ("hm", [1], 1)],
    ids=["a wrong word counts", "a lost sentence is heard again", "babble is not"],
)
def test_a_quick_judge_hears_sentences_together(joined, asked, wer):
    judge, sizes = Judge("en-us", "base", "cpu", quick=True), []
    texts = ["one two", "three four"]

    def transcribe(clips):
        sizes.extend([len(clips)] * bool(clips))
        return [SimpleNamespace(text=text) for text in ([joined] if len(clips) == 1 else texts)]

    judge.whisper = SimpleNamespace(
        name="", language="en", words_of=str.split, transcribe=transcribe
    )
    assert judge.score([Utterance(text, hum(1, rate=16000)) for text in texts])[0].wer == wer
    assert sizes == asked
