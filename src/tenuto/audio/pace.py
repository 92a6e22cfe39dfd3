"""Faster or slower speech at the same pitch."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from tenuto.audio.files import Samples

# In seconds. The filter holds back less than this.
_RUN_OUT = 0.5


def frame_of(samples: Samples, sample_rate: int, start: int) -> av.AudioFrame:
    """[samples] for FFmpeg. `start` is how many came before."""
    plane = np.ascontiguousarray(samples, np.float32)[None]
    frame = av.AudioFrame.from_ndarray(plane, "flt", "mono")
    frame.sample_rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), start
    return frame


def at_speed(pieces: Iterable[Samples], sample_rate: int, speed: float) -> Iterator[Samples]:
    """Pieces of [samples] that together are `speed` times shorter than `pieces`, to the sample."""
    # Beyond a factor of two, one filter would skip sound instead of blending it.
    step = min(max(speed, 0.5), 2)
    if step != speed:
        pieces = _filtered(pieces, sample_rate, speed / step)
    return _filtered(pieces, sample_rate, step)


def _filtered(pieces: Iterable[Samples], sample_rate: int, speed: float) -> Iterator[Samples]:
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("abuffer", f"sample_rate={sample_rate}:sample_fmt=flt:channel_layout=mono"),
        graph.add("atempo", f"{speed:.9f}"),
        graph.add("abuffersink"),
    ).configure()
    taken = given = 0

    def filtered(samples: Samples) -> Samples:
        graph.push(frame_of(samples, sample_rate, taken))
        parts = [np.zeros(0, np.float32)]
        with suppress(av.error.BlockingIOError):
            while True:
                parts.append(graph.pull().to_ndarray()[0])
        return np.concatenate(parts, dtype=np.float32)

    for piece in filter(len, pieces):
        ready = filtered(piece)
        taken, given = taken + len(piece), given + len(ready)
        if len(ready):
            yield ready
    missing = max(round(taken / speed) - given, 0)
    yield filtered(np.zeros(round(_RUN_OUT * sample_rate), np.float32))[:missing]
