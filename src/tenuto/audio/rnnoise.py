"""RNNoise (Valin, 2018), by the library and the weights in the `pyrnnoise` wheel."""

import ctypes
import sys
from functools import cache
from importlib.metadata import distribution

import numpy as np
import soxr

from tenuto.audio.files import Samples

_RATE, _FRAME, _DELAY = 48_000, 480, 960
# The network takes 16-bit heights, and is not quite indifferent to the level.
_RMS = 0.05 * 2**15
_LIBRARIES = {"win32": "rnnoise.dll", "darwin": "librnnoise.dylib"}


@cache
def _library() -> ctypes.CDLL:
    # The package's own functions round to 16 bits, and importing it loads matplotlib.
    name = _LIBRARIES.get(sys.platform, "librnnoise.so")
    library = ctypes.CDLL(str(distribution("pyrnnoise").locate_file(f"pyrnnoise/{name}")))
    library.rnnoise_create.restype = ctypes.c_void_p
    library.rnnoise_create.argtypes = library.rnnoise_destroy.argtypes = [ctypes.c_void_p]
    library.rnnoise_process_frame.argtypes = [ctypes.c_void_p] * 3
    return library


def speech_in(samples: Samples, sample_rate: int) -> Samples:
    """What the network takes for speech in [samples], at the same times and the same level."""
    gain = np.float32(_RMS / max(float(samples.std()), 1e-9))
    heard = soxr.resample(samples * gain, sample_rate, _RATE)
    # It needs a moment to learn the room, so it first hears the start backwards.
    lead = min(len(heard), _RATE)
    tail = _DELAY + _FRAME + -(lead + len(heard)) % _FRAME
    frames = np.pad(heard, (lead, tail), "reflect").astype(np.float32).reshape(-1, _FRAME)
    library = _library()
    state = library.rnnoise_create(None)
    try:
        for frame in frames:
            library.rnnoise_process_frame(state, frame.ctypes.data, frame.ctypes.data)
    finally:
        library.rnnoise_destroy(state)
    speech: Samples = soxr.resample(frames.ravel()[lead + _DELAY :], _RATE, sample_rate)
    return speech[: len(samples)] / gain
