"""Holding an exported voice against the torch model."""

from collections.abc import Callable, Sequence

import numpy as np

from tenuto.audio.files import Samples
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import Sampling
from tenuto.models.voices import export_difference

Speaker = Callable[[Sequence[str], int, Sampling], Samples]


def speaker_of(model: Vits) -> Speaker:
    def speak(symbols: Sequence[str], speaker: int, sampling: Sampling) -> Samples:
        tokens = model.spec.front_end.encode(symbols)
        return model.speak(tokens, speaker, sampling).waveform[0].cpu().numpy()

    return speak


def check_export(model: Vits, exported: Speaker) -> float:
    """The largest difference between the two waveforms, with the noise off.

    The probes differ in length and speaker, and one is shorter than attention's reach.
    """
    spec = model.spec
    pool = sorted(symbol for symbol in spec.front_end.symbols if symbol.isalpha())
    generator = np.random.default_rng(0)
    largest = 0.0
    for length, speaker in ((1, 0), (24, max(len(spec.speakers) - 1, 0))):
        symbols = generator.choice(pool or sorted(spec.front_end.symbols), length).tolist()
        # A duration within rounding error of a whole frame can round either way, but not at
        # two different scales.
        for length_scale in (1.0, 1.07):
            sampling = Sampling(noise=0, duration_noise=0, length_scale=length_scale)
            expected = speaker_of(model)(symbols, speaker, sampling)
            actual = exported(symbols, speaker, sampling)
            if actual.shape == expected.shape:
                break
        largest = max(largest, export_difference(actual, expected))
    return largest
