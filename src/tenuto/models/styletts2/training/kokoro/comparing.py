"""How far generated speech is from the speaker's, in ways that forgive a rough alignment.

A loss on each frame rewards a blur of whatever the model cannot foresee. A voice shows in what
lasts: the average, over many crops, of how each class of sound differs from the recordings'.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.training.kokoro.calibration import BINS, CLASSES, Calibration
from tenuto.nn.layers import in_fp32

# The weight of the newest crop in a running average.
_NEWEST = 0.15


class RunningDifference(nn.Module):
    """For each speaker, the recent average of a difference between generated and real speech."""

    average: Tensor

    def __init__(self, speakers: int, size: int) -> None:
        super().__init__()
        self.register_buffer("average", torch.zeros(speakers, size))

    def including(self, difference: Tensor, speakers: Tensor) -> Tensor:
        """[batch, size] to its speakers' averages, [batch, size]. Only training remembers it."""
        if not self.training:
            return difference.detach()
        belongs = speakers == torch.arange(len(self.average), device=speakers.device)[:, None]
        counts = belongs.sum(dim=1, keepdim=True)
        newest = belongs.float() @ difference.detach() / counts.clamp(min=1)
        self.average = self.average.lerp(newest, _NEWEST * (counts > 0))
        return self.average[speakers]


def _along(difference: Tensor, average: Tensor) -> Tensor:
    """Its gradient is that of the average's root mean square, without one crop's accidents."""
    return (difference * F.normalize(average)).sum(dim=1).mean() / math.sqrt(difference.shape[1])


class Differences(nn.Module):
    """They learn nothing by gradient, but they belong to the run's state."""

    def __init__(self, speakers: int, features: int) -> None:
        super().__init__()
        self.tilt = RunningDifference(speakers, BINS)
        self.overall = RunningDifference(speakers, 2 * features)
        self.by_class = RunningDifference(speakers, CLASSES * features)


@dataclass(frozen=True)
class Comparison:
    """`generated` and `real` are [batch, samples], and `speakers` is [batch]."""

    speech_model: SpeechModel
    scales: Calibration
    recent: Differences

    def of_spectra(self, generated: Tensor, real: Tensor, speakers: Tensor) -> dict[str, Tensor]:
        """A pack would spend itself on the spectrum's tilt, so that counts apart."""
        floors = self.scales.floors[speakers]
        own, wanted = (self.scales.log_power(each).logaddexp(floors) for each in (generated, real))
        sounding = (wanted - floors).mean(dim=1, keepdim=True) > 1
        tilt = ((own - wanted) * sounding).sum(dim=2) / sounding.sum(dim=2).clamp(min=1)
        with in_fp32(tilt):
            usual = self.recent.tilt.including(tilt, speakers)
        return {
            "mel": (own - wanted - usual[..., None] * sounding).abs().mean(),
            "tilt": _along(tilt, usual),
        }

    def of_states(self, generated: Tensor, real: Tensor, speakers: Tensor) -> dict[str, Tensor]:
        scales, recent = self.scales, self.recent
        states = [scales.states(self.speech_model, each) for each in (generated, real)]
        with in_fp32(real):
            own, wanted = map(scales.whitened, states)
            overall = torch.cat([own - wanted, own.abs() - wanted.abs()], dim=2).mean(dim=1)
            by_class = (scales.members(states[1]) @ (own - wanted)).flatten(1)
            by_class = by_class * CLASSES**0.5 / own.shape[1]
            statistics = _along(overall, recent.overall.including(overall, speakers))
            statistics += _along(by_class, recent.by_class.including(by_class, speakers))
        return {"statistics": statistics, "slm": F.l1_loss(states[0], states[1])}
