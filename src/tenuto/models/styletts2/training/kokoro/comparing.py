"""How far generated speech is from the speaker's, in ways that forgive a rough alignment.

A loss on each frame rewards a blur of whatever the model cannot foresee. A voice shows in what
lasts: the average, over many crops, of how each class of sound differs from the recordings'.
"""

from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.nn.layers import in_fp32

_RESOLUTION, _BINS = (1024, 240, 720), 80
# In natural logs of power, under each band's loud frames. What lies below is the room's.
_DYNAMIC_RANGE = 9.0
# Front, open, back and central vowels; nasals; hisses; other consonants. Marks and pauses are left.
_CLASSES = (
    "iɪᵻjAɛeyøœɨ",
    "æɑʌIWɐaɒ",
    "uʊOɔwlYoQ",
    "əɜɹᵊɚɻr",
    "mnŋɲɳɴ",
    "sʃzʒʧʤʦʣɕçʂ",
    "ptkfθhbdɡvðTɾʔxʁ",
)
# The weight of the newest crop in a running average.
_NEWEST = 0.15
# Where the speech model's states are measured, the level is that of its own training.
_GAIN = 20


def _classes_of(symbols: Mapping[str, int], rows: int) -> Tensor:
    classes = torch.zeros(rows, dtype=torch.long)
    for number, members in enumerate(_CLASSES, 1):
        classes[[symbols[each] for each in members if each in symbols]] = number
    return classes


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
    return (difference * F.normalize(average)).sum(dim=1).mean() / difference.shape[1] ** 0.5


class Comparison(nn.Module):
    """It learns nothing by gradient, but its averages belong to the run's state."""

    floors: Tensor
    centre: Tensor
    spread: Tensor
    classes: Tensor

    def __init__(self, speakers: int, symbols: Mapping[str, int], rows: int, features: int) -> None:
        super().__init__()
        self.mel = LogMel(_RESOLUTION, _BINS, SAMPLE_RATE)
        self.register_buffer("floors", torch.zeros(speakers, _BINS, 1))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("classes", _classes_of(symbols, rows), persistent=False)
        self.tilt = RunningDifference(speakers, _BINS)
        self.overall = RunningDifference(speakers, 2 * features)
        self.by_class = RunningDifference(speakers, (len(_CLASSES) + 1) * features)

    @torch.no_grad()
    def calibrate(self, speech_model: SpeechModel, speech: Iterable[Tensor]) -> None:
        """`speech`: some of each speaker's in turn, [1, samples], on the speech model's device."""
        states = []
        for speaker, waveform in enumerate(speech):
            self.floors[speaker] = self._log_power(waveform)[0].quantile(0.9, 1, True)
            states.append(self._states(speech_model, waveform)[0])
        self.floors -= _DYNAMIC_RANGE
        spread, self.centre = torch.std_mean(torch.cat(states), dim=0)
        # A channel that hardly moves would otherwise count its noise.
        self.spread = spread + 0.2 * spread.mean()

    def of_spectra(self, generated: Tensor, real: Tensor, speakers: Tensor) -> dict[str, Tensor]:
        """Both [batch, samples]. A pack would spend itself on the tilt, so that counts apart."""
        floors = self.floors[speakers]
        own, wanted = (self._log_power(each).logaddexp(floors) for each in (generated, real))
        sounding = (wanted - floors).mean(dim=1, keepdim=True) > 1
        tilt = ((own - wanted) * sounding).sum(dim=2) / sounding.sum(dim=2).clamp(min=1)
        with in_fp32(tilt):
            usual = self.tilt.including(tilt, speakers)
        return {
            "mel": (own - wanted - usual[..., None] * sounding).abs().mean(),
            "tilt": _along(tilt, usual),
        }

    def of_states(
        self,
        speech_model: SpeechModel,
        generated: Tensor,
        real: Tensor,
        tokens: Tensor,
        speakers: Tensor,
    ) -> dict[str, Tensor]:
        """`tokens` [batch, frames] has the one that is heard in each frame."""
        own, wanted = (self._states(speech_model, each) for each in (generated, real))
        with in_fp32(own):
            own, wanted = (own - self.centre) / self.spread, (wanted - self.centre) / self.spread
            length, count = own.shape[1], len(_CLASSES) + 1
            frames = torch.arange(length, device=own.device) * tokens.shape[1] // length
            kinds = torch.arange(count, device=own.device)[:, None]
            members = (self.classes[tokens[:, None, frames]] == kinds).float()
            apart = own - wanted
            by_class = (members @ apart).flatten(1) * count**0.5 / length
            overall = torch.cat([apart.mean(dim=1), (own.abs() - wanted.abs()).mean(dim=1)], dim=1)
            return {
                "statistics": _along(overall, self.overall.including(overall, speakers))
                + _along(by_class, self.by_class.including(by_class, speakers)),
                "slm": apart.abs().mean(),
            }

    def _log_power(self, waveform: Tensor) -> Tensor:
        power: Tensor = 4 * self.mel(waveform)
        return power

    def _states(self, speech_model: SpeechModel, waveform: Tensor) -> Tensor:
        """[batch, length, features]"""
        states: Tensor = speech_model(_GAIN * waveform)
        return states.transpose(1, 2).flatten(2).float()
