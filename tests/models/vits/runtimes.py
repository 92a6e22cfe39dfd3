"""Speaking an export in the runtimes that users have."""

import numpy as np
from piper import PiperVoice, SynthesisConfig

from tests.support import run_python


def in_piper(path, text, speaker=None):
    quiet = SynthesisConfig(speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    return np.concatenate(
        [c.audio_float_array for c in PiperVoice.load(path).synthesize(text, quiet)]
    )


def in_sherpa(path, text, speaker=0, run=run_python):
    """sherpa-onnx 2 by default. The peers' environment has version 1."""
    out = path.with_name("sherpa.npy")
    run("tests/models/vits/sherpa_speaks.py", path, text, speaker, out)
    return np.load(out)
