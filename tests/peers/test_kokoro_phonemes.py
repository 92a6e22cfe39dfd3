"""The spelling `kokoro_espeak`, against the tokenizer of the kokoro-onnx package."""

import json

import pytest

from tenuto.models.styletts2.symbols import transcribe
from tenuto.text.sentences import stock_sentences
from tests.support import UNSEEN, run_peer

pytestmark = pytest.mark.full

# Each shows a rule of its own.
AWKWARD = [
    "It was written on a button.",
    "She left (as he knew), and that was all.",
    'He said: "Wait; why now?"',
    "The radio area is over there.",
]


def test_it_writes_what_kokoro_onnx_gives_the_model(peers, tmp_path):
    english = [*AWKWARD, *stock_sentences(), *UNSEEN]
    texts = {"en-us": english, "en-gb": english}
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    theirs = json.loads(run_peer("tests/peers/kokoro_phonemes_oracle.py", tmp_path / "texts.json"))
    for language, expected in theirs.items():
        ours = [transcribe(text, language, {}, "kokoro_espeak") for text in texts[language]]
        same = sum(a == b for a, b in zip(ours, expected, strict=True))
        print(f"{language}: {same} of {len(ours)} sentences are identical")
        assert ours[: len(AWKWARD)] == expected[: len(AWKWARD)]
        assert same >= 0.95 * len(ours)
