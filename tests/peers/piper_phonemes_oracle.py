"""Prints Piper's phonemes for each `language|text` of a file, and its ids in the first table."""

import json
import sys
from pathlib import Path

from piper import PhonemeType, PiperConfig, PiperVoice
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

first_table = {symbol: ids for symbol, ids in DEFAULT_PHONEME_ID_MAP.items() if ids[0] < 130}
results = {}
for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
    language, text = line.split("|")
    config = PiperConfig(130, 1, 22050, language, first_table, PhonemeType.ESPEAK)
    voice = PiperVoice(session=None, config=config)
    sentences = [sentence for sentence in voice.phonemize(text) if sentence]
    results[line] = sentences, [voice.phonemes_to_ids(sentence) for sentence in sentences]
print(json.dumps(results))
