"""The real judging models, on published voices and real recordings."""

import json

import numpy as np
import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.quality import speaker
from tenuto.quality.judge import Judge, Utterance
from tenuto.quality.scores import compare
from tenuto.quality.texts import unseen_sentences
from tenuto.workflows.listening import spoken
from tests.data.recordings import transcripts
from tests.quality.flaws import Spoiled, buzzing, whispered, without_every_fourth_word
from tests.support import run_peer, run_python

pytestmark = pytest.mark.full

BASE = "piper:en_US-ljspeech-medium"


def test_spoiled_voices_rank_below_a_good_one(ljspeech):
    recordings = [
        Utterance(text, read_audio(ljspeech / f"wavs/{name}.wav", 16000, 30))
        for name, text in list(transcripts(ljspeech).items())[2:6]
    ]
    judge, good = Judge("en-us", "base", "cpu"), tenuto.load_voice(BASE)
    judge.meet(recordings)
    target = judge.score_recordings(recordings)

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
        assert found.shortfall > best.shortfall + 0.2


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


def test_speaker_vectors_are_resemblyzers(ljspeech, peers):
    paths = [ljspeech / f"wavs/LJ001-000{number}.wav" for number in (1, 2, 3)]
    script = (
        "import sys, resemblyzer as r; encoder = r.VoiceEncoder('cpu', verbose=False); "
        "print([encoder.embed_utterance(r.preprocess_wav(p)).tolist() for p in sys.argv[1:]])"
    )
    theirs = torch.tensor(json.loads(run_peer("-c", script, *paths)))
    encoder = speaker.SpeakerEncoder(speaker.find_weights())
    ours = encoder.embed([read_audio(path, 16000, 30) for path in paths])
    print((ours * theirs).sum(1))
    # Pauses are found and excerpts are cut a little differently.
    np.testing.assert_array_less(0.99, (ours * theirs).sum(1))
    assert (ours @ theirs.T).argmax(1).tolist() == [0, 1, 2]
