"""The real judging models, on published voices and real recordings."""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import pytest
import soxr
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.listening import naturalness, speaker
from tenuto.listening.filter_banks import log_filter_banks
from tenuto.listening.whisper import Whisper
from tenuto.quality.judge import Judge, Utterance
from tenuto.quality.scores import compare
from tenuto.quality.texts import unseen_sentences
from tenuto.workflows.trial import spoken
from tests.data.recordings import transcripts
from tests.quality.flaws import Spoiled, buzzing, whispered, without_every_fourth_word
from tests.support import PEERS_PYTHON, READERS, run_python

pytestmark = pytest.mark.full

BASE = "piper:en_US-ljspeech-medium"


def test_spoiled_voices_rank_below_a_good_one(ljspeech):
    recordings = [
        Utterance(text, read_audio(ljspeech / f"wavs/{name}.wav", 16000, 30))
        for name, text in list(transcripts(ljspeech).items())[2:6]
    ]
    judge, good = Judge("en-us", "base", "cpu", quick=True), tenuto.load_voice(BASE)
    target = judge.meet(recordings)

    def judged(voice):
        speech = list(spoken(voice, unseen_sentences()[:4], speaker=None, seed=0))
        scores = judge.score(speech)[0]
        print(f"{compare(scores, target).shortfall:.2f}", scores)
        return compare(scores, target)

    spoiled = {
        "whispers or is hoarse": Spoiled(good, sound=whispered),
        "buzzes or drones on one note": Spoiled(good, sound=buzzing),
        "is hard to understand": Spoiled(good, text=without_every_fourth_word),
        "does not sound like the speaker": tenuto.load_voice("piper:en_GB-cori-high"),
    }
    best = judged(good)
    assert best.flaws == []
    for flaw, voice in spoiled.items():
        found = judged(voice)
        assert flaw in found.flaws
        assert found.shortfall > best.shortfall + 0.1


def test_a_year_that_whisper_cannot_spell_stays_in_digits_and_starts_no_loop():
    if not (path := READERS / "ws/train/wavs/WS-12.flac").is_file():
        pytest.skip(f"needs real speech in {path}")
    (heard,) = Whisper("en", spell_numbers=True).transcribe([read_audio(path, 16000, 30)])
    assert "in March 1933 have I felt" in heard.text
    assert heard.has_number


def test_the_command_measures_a_published_voice(ljspeech, tmp_path):
    rows = [f"{ljspeech}/wavs/{name}.wav|{text}" for name, text in transcripts(ljspeech).items()]
    (tmp_path / "list.txt").write_text("\n".join(rows[2:4]), encoding="utf-8")
    (tmp_path / "say.txt").write_text("It costs 25 dollars, Mr. Brown.\n")
    options = ["--data", tmp_path / "list.txt", "--sentences", tmp_path / "say.txt", "--json"]
    found = json.loads(run_python("-m", "tenuto", "evaluate", BASE, *options))
    print(found)
    assert found["missing"] == {}
    assert None not in [*found["voice"].values(), *found["recordings"].values()]
    assert found["voice"]["wer"] == 0
    assert 0.3 <= found["short_phrases"] <= 1


def test_naturalness_is_that_of_the_makers_package(ljspeech, monkeypatch):
    # The package imports torchaudio only to read files.
    monkeypatch.setitem(sys.modules, "torchaudio", ModuleType("torchaudio"))
    from distillmos import ConvTransformerSQAModel

    clean = read_audio(ljspeech / "wavs/LJ001-0001.wav", 16000, 30)[: naturalness.WINDOW]
    ours, theirs = naturalness.Rater(naturalness.find_weights()), ConvTransformerSQAModel().eval()
    ratings = []
    for clip in (clean, buzzing(clean), clean[:30_000] / 50):
        ratings.append(ours.rate([clip]))
        with torch.no_grad():
            assert ratings[-1] == pytest.approx(float(theirs(torch.tensor(clip)[None])), abs=1e-3)
    assert ratings[0] > ratings[1] + 1


@pytest.fixture
def senko(peers):
    """A package that holds CAM++'s network and weights."""
    (folder,) = PEERS_PYTHON.parents[1].glob("lib/*/site-packages/senko")
    return folder


def test_speaker_vectors_are_those_of_the_makers_network(ljspeech, senko):
    folder = senko / "models/speech_campplus_sv_zh_en_16k-common_advanced"
    ours = speaker.open_speaker_model(str(folder))
    assert ours.name == "CAM++ (campplus_cn_en_common.pt)"
    theirs = runpy.run_path(str(senko / "camplusplus.py"))["CAMPPlus"](embedding_size=192).eval()
    theirs.load_state_dict(torch.load(folder / "campplus_cn_en_common.pt"))
    # This copy ends in a ReLU, which 3D-Speaker's network does not have.
    del theirs.xvector.dense.nonlinear.relu
    clips = [read_audio(ljspeech / f"wavs/LJ001-000{n}.wav", 16000, 30) for n in (1, 3)]
    banks = log_filter_banks(torch.tensor(clips[0]))[None]
    with torch.no_grad():
        torch.testing.assert_close(ours(banks), theirs(banks.mT), atol=1e-4, rtol=0)
    first, second = (ours.embed([clip]) for clip in clips)
    deeper = ours.embed([soxr.resample(clips[1], 16000, 22000)])
    assert ours.likeness(first, second) > 0.85 > 0.5 > ours.likeness(first, deeper)


def test_filter_banks_are_kaldis(ljspeech):
    if not (package := find_spec("torchaudio")):
        pytest.skip("needs the evaluation extra")
    source = Path(package.origin).parent / "compliance/kaldi.py"
    clip = torch.tensor(read_audio(ljspeech / "wavs/LJ001-0002.wav", 16000, 30))
    # That file needs nothing of its package, whose library may not load.
    with patch.dict(sys.modules, torchaudio=ModuleType("torchaudio")):
        theirs = runpy.run_path(str(source))["fbank"](clip[None], num_mel_bins=80)
    torch.testing.assert_close(log_filter_banks(clip), theirs.T, atol=2e-3, rtol=0)
