"""Taking the noise of a room out of a clip, and as little as possible of the voice.

RNNoise alone takes soft sounds with it, and leaves a duller voice that is less like the person's.
So it only has a say in the gain, beside the spectrum of the noise, which is measured.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenuto.audio.files import Samples
from tenuto.audio.hum import steady_tones, without_tones
from tenuto.audio.noise import Powers, Spectra, needs_cleaning, recorded
from tenuto.audio.noise import noise_level as noise_level
from tenuto.audio.rnnoise import speech_in

_HOP_SECONDS, _HOPS_A_WINDOW = 0.008, 4
# The noise is turned down to this many dB below the speech. A dead silence would be learned too.
_QUIET_ROOM = 44
# Exponents. At 0.5, subtraction would leave each cell the mean power of its speech.
_SUBTRACTION, _NETWORK, _EVENING = 0.65, 0.2, 0.8
# Between these ratios of a cell's power to the noise's, it goes from buried to clear.
_BURIED, _CLEAR = 1.8, 4.0
# No gain is below this share of its frame's mean gain up to 8 kHz.
_STAND_IN, _BINS_OF_SPEECH = 0.3, 256


def cleaned(samples: Samples, sample_rate: int) -> Samples | None:
    """[samples] with less noise, at the same times and level. None if they are clean enough."""
    level = noise_level(samples, sample_rate)
    if not needs_cleaning(level):
        return None
    is_heard, result = recorded(samples, sample_rate), samples.copy()
    heard = _without_hum(samples[is_heard], sample_rate)
    hop = round(sample_rate * _HOP_SECONDS)
    spectra = _spectra(heard, hop)
    of_the_network = _spectra(speech_in(heard, sample_rate), hop)
    gains = _gains(spectra, of_the_network, least=10 ** ((level - _QUIET_ROOM) / 20))
    result[is_heard] = _waveform(spectra * gains, hop, len(heard))
    return result


def _gains(spectra: Spectra, of_the_network: Spectra, least: float) -> Powers:
    """[frames, bins]. What the noise buries is judged over a wider stretch of time and pitch."""
    powers = np.abs(spectra) ** 2 + 1e-20
    ratios = powers / _noise_in(powers)
    near, far = _smoothed(ratios, 5, 5), _smoothed(ratios, 15, 11)
    buried = np.clip((_CLEAR - np.maximum(near, far)) / (_CLEAR - _BURIED), 0, 1)
    of_speech = np.maximum(1 - 1 / (near + buried * (far - near)), 0)
    kept = _smoothed(np.abs(of_the_network) ** 2, 1, 3) / _smoothed(powers, 1, 3)
    gains = of_speech**_SUBTRACTION * np.minimum(kept, 1) ** _NETWORK
    # While the person speaks, a little noise stands in for the soft treble that it has covered.
    speaking = _smoothed(gains[:, :_BINS_OF_SPEECH].mean(1, keepdims=True), 5, 1)
    gains = np.maximum(gains, np.maximum(_STAND_IN * speaking, least))
    # A voice would learn the chance peaks of buried cells as formants.
    evening = np.minimum((far / _smoothed(ratios, 3, 3)) ** (_EVENING * buried), 2)
    return np.asarray(gains * evening)


def _without_hum(samples: Samples, sample_rate: int) -> Samples:
    """Hum lies under the voice's lowest harmonics, where no gain could part the two."""
    hop = 2 * round(sample_rate * _HOP_SECONDS)
    spectra = _spectra(samples, hop)
    powers = np.abs(spectra) ** 2 + 1e-20
    hushing = np.minimum(2 * _noise_in(powers) / _smoothed(powers, 3, 3), 1)
    room = _waveform(spectra * hushing, hop, len(samples))
    return without_tones(samples, sample_rate, steady_tones(room, sample_rate))


def _noise_in(powers: Powers) -> Powers:
    """[frames, bins] to [bins]: the mean of the cells around which no voice is heard."""
    local = _smoothed(powers, 9, 5)
    lowest, low = np.quantile(local, [0.03, 0.05], axis=0)
    noise = 1.8 * low
    for _ in range(2):
        is_free = (_smoothed(powers / noise, 9, 15) < 1.6) | (local <= lowest)
        noise = _smoothed(powers.mean(0, keepdims=True, where=is_free), 1, 3)[0]
    return np.asarray(noise)


def _smoothed(powers: Powers, frames: int, bins: int) -> Powers:
    for axis, width in enumerate((frames, bins)):
        window = np.hanning(width + 2)[1:-1]
        margins = [(width // 2,) * 2 if each == axis else (0, 0) for each in range(2)]
        around = sliding_window_view(np.pad(powers, margins, "reflect"), width, axis)
        powers = np.einsum("fbw,w->fb", around, (window / window.sum()).astype(powers.dtype))
    return powers


def _window(hop: int) -> Samples:
    return np.hanning(_HOPS_A_WINDOW * hop + 1)[:-1].astype(np.float32)


def _spectra(samples: Samples, hop: int) -> Spectra:
    size = _HOPS_A_WINDOW * hop
    frames = sliding_window_view(np.pad(samples, size, "reflect"), size)[::hop]
    return np.fft.rfft(frames * _window(hop))


def _waveform(spectra: Spectra, hop: int, length: int) -> Samples:
    window = _window(hop)
    pieces = (np.fft.irfft(spectra) * window).reshape(len(spectra), _HOPS_A_WINDOW, hop)
    total = np.zeros((len(spectra) + _HOPS_A_WINDOW, hop), np.float32)
    for at in range(_HOPS_A_WINDOW):
        total[at : at + len(spectra)] += pieces[:, at]
    return total.ravel()[len(window) :][:length] * np.float32(hop / (window**2).sum())
