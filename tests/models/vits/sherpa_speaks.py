"""Speaks with sherpa-onnx, noise off. Version 1 phonemises by itself; version 2 is given phonemes.

It has a process of its own, since sherpa-onnx exits on a file that it dislikes.
"""

import sys
from pathlib import Path

import numpy as np
import sherpa_onnx as sherpa
from piper import PiperVoice

model, text, speaker, out = Path(sys.argv[1]), *sys.argv[2:]
espeak_data = model.with_name("espeak-ng-data")
vits = sherpa.OfflineTtsVitsModelConfig(
    model=str(model), tokens=str(model.with_name("tokens.txt")), noise_scale=0, noise_scale_w=0
)
request = sherpa.GenerationConfig()
request.sid, request.silence_scale = int(speaker), 1
if espeak_data.exists() and hasattr(request, "phoneme_codepoints"):
    sentences = PiperVoice.load(model).phonemize(text)
    request.phoneme_codepoints = [list(map(ord, sentence)) for sentence in sentences]
elif espeak_data.exists():
    vits.data_dir = str(espeak_data)
voice = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=vits)))
np.save(out, voice.generate(text, request).samples)
