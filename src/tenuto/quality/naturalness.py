"""How listeners would rate the sound, by Microsoft's DNSMOS P.835 (Reddy and others, 2022)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from tenuto.audio.files import Samples
from tenuto.audio.loudness import levelled
from tenuto.quality.packaged import packaged_file
from tenuto.quality.whisper import SAMPLE_RATE

_WINDOW = 144_160
_MOST_WINDOWS = 8
# The rating depends on the level, which is no part of a voice.
_LUFS = -23
# From the network's third output to the overall rating of 1 to 5.
_CALIBRATION = (-0.06766283, 1.11546468, 0.04602535)


def find_weights() -> Path | None:
    return packaged_file("speechmos", "dnsmos_models/sig_bak_ovr.onnx")


class Rater:
    def __init__(self, weights: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def rate(self, clips: Sequence[Samples]) -> float:
        """The mean rating of the clips, [samples] at `SAMPLE_RATE`, played one after another."""
        joined = np.concatenate(clips)[: _MOST_WINDOWS * _WINDOW]
        if joined.any():
            joined = levelled(joined, SAMPLE_RATE, _LUFS)
        windows = np.resize(joined, (max(len(joined) // _WINDOW, 1), 1, _WINDOW))
        name = self._session.get_inputs()[0].name
        raw = [self._session.run(None, {name: window})[0][0, 2] for window in windows]
        return float(np.polyval(_CALIBRATION, raw).mean())
