import json

import pytest

from tenuto.text.front_end import FrontEnd
from tests.support import ROOT, run_peer
from tests.text.languages import FILE, ORDINARY, first_piper_voice

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def pipers(peers):
    return json.loads(run_peer(ROOT / "tests/peers/piper_phonemes_oracle.py", FILE))


@pytest.mark.parametrize(("language", "text"), ORDINARY, ids=[row[0] for row in ORDINARY])
def test_phonemes_equal_pipers(pipers, language, text):
    phonemes, ids = pipers[f"{language}|{text}"]
    theirs = " ".join(map("".join, phonemes))
    assert "".join(FrontEnd.default(language).utterance(text)) == theirs
    # Piper drops these sounds from a voice of 130 symbols. We give their older spellings.
    if not set("gεXʦɝ") & set(theirs):
        voice = first_piper_voice(language)
        assert [voice.encode(sentence) for sentence in voice.sentences(text)] == ids
