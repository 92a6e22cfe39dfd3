"""Speaking an export in the runtimes that users have."""

import numpy as np
from piper import PiperVoice, SynthesisConfig

from tests.support import run_python

_SHERPA = """
import sys, numpy, sherpa_onnx as sherpa
from pathlib import Path
model, text, speaker, out = Path(sys.argv[1]), *sys.argv[2:]
data = model.with_name("espeak-ng-data")
vits = sherpa.OfflineTtsVitsModelConfig(
    model=str(model), tokens=str(model.with_name("tokens.txt")),
    data_dir=str(data) if data.exists() else "", noise_scale=0, noise_scale_w=0)
config = sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits=vits), silence_scale=1)
numpy.save(out, sherpa.OfflineTts(config).generate(text, sid=int(speaker)).samples)
"""


def in_piper(path, text, speaker=None):
    quiet = SynthesisConfig(speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    return np.concatenate(
        [c.audio_float_array for c in PiperVoice.load(path).synthesize(text, quiet)]
    )


def in_sherpa(path, text, speaker=0):
    """In a process of its own, since sherpa-onnx exits on a file that it dislikes."""
    run_python("-c", _SHERPA, path, text, speaker, out := path.with_name("sherpa.npy"))
    return np.load(out)
