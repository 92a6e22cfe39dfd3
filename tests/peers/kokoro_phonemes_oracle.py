"""Runs in the peers' environment: python kokoro_phonemes_oracle.py TEXTS.json

The file has lists of texts by language. It prints what kokoro-onnx gives the model for each.
"""

import json
import sys
from pathlib import Path

from kokoro_onnx.tokenizer import Tokenizer

if __name__ == "__main__":
    tokenizer, texts = Tokenizer(), json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    written = {
        language: [" ".join(tokenizer.phonemize(text, language).split()) for text in each]
        for language, each in texts.items()
    }
    print(json.dumps(written))
