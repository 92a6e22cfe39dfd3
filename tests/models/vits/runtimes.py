"""Speaking an export in the runtimes that users have."""

from functools import lru_cache

import numpy as np
from piper import PiperVoice, SynthesisConfig

from tests.support import run_python


@lru_cache(2)
def _loaded(path, written_at):
    return PiperVoice.load(path)


def in_piper(path, text, speaker=None):
    quiet = SynthesisConfig(speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    voice = _loaded(path, path.stat().st_mtime_ns)
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, quiet)])


def in_sherpa(path, text, speaker=0, run=run_python):
    """sherpa-onnx 2 by default. The peers' environment has version 1."""
    out = path.with_name("sherpa.npy")
    run("tests/models/vits/sherpa_speaks.py", path, text, speaker, out)
    return np.load(out)
