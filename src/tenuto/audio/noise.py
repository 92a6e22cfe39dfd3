"""How far the steady noise of a room lies below the speech of a clip.

A clip may have no pause at all, but each band of it falls quiet between sounds. Where there is
noise, the band comes to rest on it. Clean speech only dips, and rises again.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tenuto.audio.files import Samples
from tenuto.audio.rnnoise import speech_in

Spectra = NDArray[np.complexfloating]
Powers = NDArray[np.floating]
Flags = NDArray[np.bool_]

# In dB below the speech. Cleaning still helps at 25, and no longer at 32, which good rooms reach.
NOISY = 27.0
# What a clip gets whose noise cannot be told from its speech.
NONE_FOUND = 60.0

# In `_CYCLE_FRAMES`, every harmonic of 50 Hz and of 60 Hz is back at its phase.
_HOP_SECONDS, _FRAMES_AVERAGED, _CYCLE_FRAMES = 1 / 60, 3, 6
# Rumble below the second bin, at 60 Hz, is hardly heard. Above 12 kHz most models hear nothing.
_FIRST_BIN, _LAST_BIN, _FEWEST_BINS = 2, 400, 3
_BLOCK_SECONDS, _PADDING, _PAUSE = 0.005, 1e-6, 1e-3
# A band rests while it is within 3 dB of its floor.
_AT_REST, _SHARE_AT_REST, _REST_SECONDS = 2.0, 0.2, 0.25
_FEWEST_SECONDS, _SHORT_SECONDS, _SHARE_IF_SHORT, _MOST_KEPT = 0.4, 3, 0.25, 0.65
_SAME_SPECTRUM, _COHERENT = 0.95, 0.7
# In dB. A floor that does not show itself to be noise is taken for no more than a quiet room's.
_MOST_HIDDEN, _UNPROVEN = 6, 35.0


def needs_cleaning(level: float) -> bool:
    return level < NOISY


def noise_level(samples: Samples, sample_rate: int) -> float:
    """The dB by which the noise in [samples] is below the speech, at most `NONE_FOUND`."""
    hop = max(round(sample_rate * _HOP_SECONDS), 8)
    heard = samples[recorded(samples, sample_rate)]
    if len(heard) < _FEWEST_SECONDS * sample_rate:
        return NONE_FOUND
    spectra, edges, bands = _analysed(heard, hop)
    floor = _floor(bands, np.diff(edges))
    at_rest = bands < _AT_REST * floor
    # A tone does not dip, so its floor is no higher than where it rests.
    floor = np.minimum(floor, bands.mean(0, where=at_rest))
    totals = bands.sum(1)
    speech = totals[totals >= totals.max() * _PAUSE].mean() - floor.sum()
    if speech < floor.sum() / 2:
        return NONE_FOUND  # One steady sound, such as a held vowel: nothing stands out from it.

    certain = floor[_is_noise(spectra, edges, bands, floor, at_rest)].sum() + 1e-30
    level, at_most = 10 * np.log10(speech / np.array([floor.sum(), certain]))
    # Noise also lies under the bands that the voice never leaves, but only so much of it.
    if at_most > level + _MOST_HIDDEN:
        level = max(level, min(at_most, _UNPROVEN))
    if needs_cleaning(level) and len(heard) < _SHORT_SECONDS * sample_rate:
        # A few words may rest by chance: not for long, or on what RNNoise takes for a voice.
        if np.average(at_rest.mean(0), weights=floor) < _SHARE_IF_SHORT:
            return _UNPROVEN
        kept = _analysed(speech_in(heard, sample_rate), hop)[2]
        if kept[at_rest].sum() > _MOST_KEPT * bands[at_rest].sum():
            return _UNPROVEN
    return float(min(level, NONE_FOUND))


def recorded(samples: Samples, sample_rate: int) -> Flags:
    """[samples]: False in the silence that an editor or a noise gate has put there."""
    size = max(round(sample_rate * _BLOCK_SECONDS), 1)
    blocks = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
    power = np.einsum("bs,bs->b", blocks, blocks)
    is_heard = np.repeat(power > power.max(initial=0) * _PADDING, size)[: len(samples)]
    if is_heard.any():
        is_sound = samples != 0
        is_heard[: is_sound.argmax()] = False
        is_heard[len(samples) - is_sound[::-1].argmax() :] = False
    return is_heard


def _analysed(samples: Samples, hop: int) -> tuple[Spectra, NDArray[np.intp], Powers]:
    """Spectra [frames, bins], the bins [bands + 1] between bands, and powers [frames, bands]."""
    frames = sliding_window_view(samples - samples.mean(), 2 * hop)[::hop]
    spectra = np.fft.rfft(frames * np.hanning(2 * hop).astype(np.float32))[:, :_LAST_BIN]
    edges = _band_edges(spectra.shape[1])
    bands = np.add.reduceat(spectra.real**2 + spectra.imag**2, edges[:-1], axis=1)
    averaged = sliding_window_view(bands, _FRAMES_AVERAGED, axis=0).mean(2, dtype=np.float64)
    return spectra[1:-1], edges, averaged + 1e-30


def _band_edges(bins: int) -> NDArray[np.intp]:
    """Thirds of an octave, where those are wide enough."""
    edges = [_FIRST_BIN]
    while (edge := edges[-1] + max(_FEWEST_BINS, edges[-1] // 4)) <= bins - _FEWEST_BINS:
        edges.append(edge)
    return np.array([*edges, bins])


def _floor(bands: Powers, widths: NDArray[np.intp]) -> Powers:
    """[frames, bands] to the mean power [bands] of a noise that would dip as low as they do."""
    # Wilson and Hilferty's quantile of a gamma distribution. A window ties neighbouring bins.
    spread = 1 / (9 * (widths / 2 + 0.3) * _FRAMES_AVERAGED)
    dip = (1 - spread - 1.55 * np.sqrt(spread)) ** 3
    return np.asarray(np.quantile(bands, 0.03, axis=0) / dip)


def _is_noise(
    spectra: Spectra, edges: NDArray[np.intp], bands: Powers, floor: Powers, at_rest: Flags
) -> Flags:
    """[bands]: which of them rest for long, and on a rush or a hum."""
    # A synthetic note is as steady as hum, but its floor is only itself at its softest.
    may_hum = not _is_alike(floor, bands.mean(0) - floor)
    found: Flags = at_rest.sum(0) >= max(_SHARE_AT_REST * len(bands), _REST_SECONDS / _HOP_SECONDS)
    for band in np.flatnonzero(found):
        own, rests = spectra[:, edges[band] : edges[band + 1]], at_rest[:, band]
        found[band] = _is_a_rush(own[rests]) or (may_hum and _holds_its_pitch(own, rests))
    return found


def _is_a_rush(spectra: Spectra) -> bool:
    """Whether [frames, bins] are random. A voice's harmonics last, and leave valleys."""
    powers = np.abs(spectra).astype(np.float64) ** 2 + 1e-30
    # Both are 0.56 for a flat noise, and 1 for what is constant.
    over_all = np.exp(np.log(powers).mean()) / powers.mean()
    over_time = np.exp(np.log(powers).mean(0)).sum() / powers.mean(0).sum()
    return bool(over_all > 0.4 and over_time < 0.7)


def _holds_its_pitch(spectra: Spectra, rests: Flags) -> bool:
    """Whether the phases of [frames, bins] turn at one speed in all the frames that rest."""
    both = rests[_CYCLE_FRAMES:] & rests[:-_CYCLE_FRAMES]
    turns = spectra[_CYCLE_FRAMES:][both] * spectra[:-_CYCLE_FRAMES][both].conj()
    is_long = len(turns) >= _REST_SECONDS / _HOP_SECONDS
    return is_long and bool(np.abs(turns.sum(0)).sum() > _COHERENT * np.abs(turns).sum())


def _is_alike(one: Powers, other: Powers) -> bool:
    other = np.maximum(other, 0)
    return bool(np.sqrt(one * other).sum() > _SAME_SPECTRUM * np.sqrt(one.sum() * other.sum()))
