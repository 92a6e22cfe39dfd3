"""A recording in the form of Kokoro's own speech: its margins, its level and its curves."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.contour import PitchTracker
from tenuto.data.corpus import Clip
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, MEL_HOP, SAMPLE_RATE
from tenuto.models.styletts2.networks.features import LogMel, energy_of

# Kokoro begins and ends with about this much silence, which its instance norms count on.
_LEAD, _TAIL = 12 * FRAME_SAMPLES, 18 * FRAME_SAMPLES
_TRIM_BELOW = 1e-4
# The stock voices' energy over the louder half of their frames, and that under which none speaks.
_LEVEL, QUIET = 6.3, 1.0
# Of energy. A frame that far under the loudest is part of a pause.
_SPEECH_RANGE = 12


def framed(clip: Clip) -> Tensor:
    """[frames x 600] samples, with at least one frame for each token."""
    samples = torch.from_numpy(clip.audio.read())
    power = samples[: len(samples) // MEL_HOP * MEL_HOP].view(-1, MEL_HOP).square().mean(1)
    loud = (power >= power.max() * _TRIM_BELOW).nonzero()[:, 0]
    speech = samples[max(int(loud[0]) - 2, 0) * MEL_HOP : (int(loud[-1]) + 5) * MEL_HOP]
    along = torch.arange(len(speech))
    speech = speech * (torch.minimum(along, along.flip(0)) / MEL_HOP).clamp(max=1)
    frames = max(math.ceil((_LEAD + len(speech) + _TAIL) / FRAME_SAMPLES), len(clip.tokens))
    return F.pad(speech, (_LEAD, frames * FRAME_SAMPLES - len(speech) - _LEAD))


def without_margins(samples: Tensor) -> Tensor:
    """Of `framed` [..., samples]. A little silence stays, as a spectrum needs some length."""
    return samples[..., _LEAD - FRAME_SAMPLES : FRAME_SAMPLES - _TAIL]


def gain_for(samples: Tensor, mel: LogMel) -> float:
    """The factor that brings `framed` samples to the stock voices' level."""
    energy = energy_of(mel(without_margins(samples)[None]))[0]
    energy = energy[energy >= energy.max() - _SPEECH_RANGE]
    return math.exp((_LEVEL - float(energy[energy >= energy.quantile(0.4)].mean())) / 2)


def smoothed(energy: Tensor) -> Tensor:
    """[mel frames], about as smooth as the predictor's, which the decoder gets in speech."""
    edged = torch.cat([energy[:1], energy, energy[-1:]])
    return (edged[:-2] + 2 * energy + edged[2:]) / 4


def tracker_for(clips: Sequence[Clip]) -> PitchTracker:
    return PitchTracker(map(framed, clips), SAMPLE_RATE, MEL_HOP)


def as_kokoro_has_it(
    tracker: PitchTracker, hertz: Tensor, predicted: Tensor, energy: Tensor
) -> Tensor:
    """Kokoro's pitch runs on through most consonants, and its decoder expects that.

    So the measured `hertz` are bridged wherever it has `predicted` a pitch. All: [mel frames].
    """
    sounding = (predicted / (0.7 * tracker.usual_hz)).clamp(0, 1) * (energy > QUIET - 3)
    voiced = F.max_pool1d((hertz > 0).float()[None], 3, 1, 1)[0]
    pitch: Tensor = tracker.unbroken(hertz) * torch.maximum(sounding, voiced)
    return pitch
