"""Piper's published voices, against Piper's own runtime."""

import itertools

import numpy as np
import pytest
from piper import PiperVoice

import tenuto
from tenuto.errors import InputError
from tenuto.models.vits.hub import download_piper_voice
from tenuto.text.sentences import stock_sentences
from tests.models.vits.runtimes import in_piper, in_sherpa
from tests.support import run_peer, run_python

pytestmark = pytest.mark.full

VOICES = ["en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"]
ODDITIES = [
    "It is 7:05", "Dr. Smith paid $1,200.50", "OK", "naïve café-goers", '"Stop!" she said',
    "e.g. NASA & the U.S.", "wait... what", "3rd of May, 1999", "50% (or so)", "ich heiße Jörg",
    "a_b ^c$", "[hello] there", "Привет 你好 🙂", "one;two\nthree — four",
]  # fmt: skip
FRAMES = [
    "{}",
    "{}.",
    "{}?",
    "Well, {}!",
    "  {}  ",
    "{}: yes; no.",
    "'{}'",
    "First. {}. Last",
    "({})",
    "{}…",
]


@pytest.mark.parametrize("name", VOICES)
def test_import_and_export_keep_the_waveform(tmp_path, peers, name):
    original, exported = (
        download_piper_voice(name),
        tenuto.export(f"piper:{name}", "piper", tmp_path),
    )
    assert exported.name == original.name
    for text in ("Yes.", *stock_sentences()[:2]):
        expected = in_piper(original, text)
        difference = np.abs(in_piper(exported, text) - expected).max()
        print(name, f"differs by {difference:.1e}")
        assert difference <= 1e-3 < 0.05 < np.abs(expected).max()
    # Version 1 has an older espeak-ng, so it gets words that both pronounce alike.
    for run, said in ((run_python, text), (run_peer, "Good evening, my friend.")):
        spoken = in_sherpa(exported, said, run=run)
        np.testing.assert_allclose(spoken, in_piper(original, said), atol=1e-3)


@pytest.mark.parametrize("name", VOICES[::2])
def test_token_ids_equal_pipers(name):
    texts = stock_sentences() + [
        frame.format(o) for frame, o in itertools.product(FRAMES, ODDITIES)
    ]
    assert len(set(texts)) == 200
    piper = PiperVoice.load(download_piper_voice(name))
    front_end = tenuto.load_voice(f"piper:{name}").model.spec.front_end
    # Piper spells out no numbers, and joins the words around an ellipsis.
    front_end = front_end.model_copy(update={"normalises": False})
    for text in texts:
        expected = [
            piper.phonemes_to_ids(sentence) for sentence in piper.phonemize(text) if sentence
        ]
        piper.phonemize(" ")  # Piper leaves the last dot of ".." in espeak-ng, which both share.
        assert [front_end.encode(sentence) for sentence in front_end.sentences(text)] == expected


def test_a_voice_that_does_not_exist_is_explained(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="could not be downloaded"):
        tenuto.load_voice("piper:en_US-nobody-medium")
