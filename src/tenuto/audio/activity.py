"""Where someone speaks, by Silero's voice-activity model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution

import numpy as np
import onnxruntime

from tenuto.audio.files import Samples
from tenuto.audio.measures import frame_levels

SAMPLE_RATE = 16_000
_FRAME, _CONTEXT = 512, 64
FRAME_SECONDS = _FRAME / SAMPLE_RATE
_FRAMES_AT_ONCE = 512


@dataclass(frozen=True)
class Activity:
    """For each frame, the probability of `speech` and the level in dBFS. Both are [frames]."""

    speech: Samples
    levels: Samples
    seconds: float


@cache
def _model() -> onnxruntime.InferenceSession:
    # Found without importing the package, which would set torch to one thread.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def detect_activity(blocks: Iterable[Samples]) -> Activity:
    """`blocks` are [samples] at `SAMPLE_RATE`, of any lengths. Only a few seconds are held."""
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    context = np.zeros(_CONTEXT, np.float32)
    speech, levels, samples = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)], 0
    for block in _regrouped(blocks, _FRAME * _FRAMES_AT_ONCE):
        samples += len(block)
        whole = np.pad(block, (0, -len(block) % _FRAME))
        # The model misses very quiet speech, so a quiet passage is turned up, by at most 30 dB.
        gain = np.clip(0.5 / max(float(np.abs(whole).max()), 1e-9), 1, 30).astype(np.float32)
        joined = np.concatenate([context, whole]) * gain
        frames = np.lib.stride_tricks.sliding_window_view(joined, _CONTEXT + _FRAME)[::_FRAME]
        feed = {"input": np.ascontiguousarray(frames), "h": hidden, "c": cell}
        probabilities, hidden, cell = _model().run(["speech_probs", "hn", "cn"], feed)
        context = whole[-_CONTEXT:]
        speech.append(probabilities)
        levels.append(frame_levels(whole, _FRAME))
    return Activity(np.concatenate(speech), np.concatenate(levels), samples / SAMPLE_RATE)


def _regrouped(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    held: Samples = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if len(held):
        yield held
