"""Holding an exported voice against the torch model."""

from collections.abc import Callable, Sequence

import numpy as np

from tenuto.audio.files import Samples
from tenuto.errors import ExportError
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import Sampling

TOLERANCE = 1e-3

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
        difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        if not difference <= TOLERANCE:
            raise ExportError(
                f"The export's waveform differs from the model's by {difference:.2g} (allowed: "
                f"{TOLERANCE:g}), so it was discarded. Please report this as a bug."
            )
        largest = max(largest, float(difference))
    return largest
