"""The scales on which speech is compared, measured once on the run's own recordings."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.networks.speech_model import SpeechModel

BINS, CLASSES = 80, 16

_RESOLUTION = (1024, 240, 720)
# In natural logs of power, under each band's loud frames. What lies below is the room's.
_DYNAMIC_RANGE = 9.0
# Speech models learn from waveforms whose variance is 1.
_GAIN = 20
# Of the mean spread and the mean variance. What hardly moves would otherwise count its noise.
_LEAST_SPREAD, _LEAST_VARIANCE = 0.2, 0.1
_ROUNDS = 15


class Calibration(nn.Module):
    """For a speech model with so many hidden `states`, of `channels` each."""

    floors: Tensor
    centre: Tensor
    spread: Tensor
    whitening: Tensor
    classes: Tensor

    def __init__(self, speakers: int, states: int, channels: int) -> None:
        super().__init__()
        self.mel = LogMel(_RESOLUTION, BINS, SAMPLE_RATE)
        self.register_buffer("floors", torch.zeros(speakers, BINS, 1))
        self.register_buffer("centre", torch.zeros(states, 1, channels))
        self.register_buffer("spread", torch.ones(states, 1, channels))
        self.register_buffer("whitening", torch.zeros(states, channels, channels))
        self.register_buffer("classes", torch.zeros(CLASSES, channels))

    @torch.no_grad()
    def measure_floor(self, speaker: int, speech: Iterable[Tensor]) -> None:
        """`speech`: some of the speaker's clips, each [1, samples]."""
        powers = torch.cat([self.log_power(waveform)[0] for waveform in speech], dim=1)
        self.floors[speaker] = powers.quantile(0.9, dim=1, keepdim=True) - _DYNAMIC_RANGE

    @torch.no_grad()
    def measure_states(self, speech_model: SpeechModel, speech: Iterable[Tensor]) -> None:
        """`speech`: about a minute of clips, each [1, samples]."""
        states = torch.cat([speech_model(_GAIN * each)[0].float() for each in speech], dim=1)
        spread, self.centre = torch.std_mean(states, dim=1, keepdim=True)
        self.spread = spread + _LEAST_SPREAD * spread.mean()
        states = (states - self.centre) / self.spread
        # Apple's GPU has no such operator.
        found = torch.linalg.eigh((states.mT @ states / states.shape[1]).cpu())
        variances, directions = (each.to(states.device) for each in found)
        least = _LEAST_VARIANCE * variances.mean(dim=1, keepdim=True)
        whitening = directions * (variances + least).rsqrt()[:, None]
        self.whitening = (whitening / (states @ whitening).std((1, 2), keepdim=True)).contiguous()
        # k-means on the directions of the last state, which knows the most about what is said.
        last = F.normalize(states[-1])
        self.classes = last[torch.linspace(0, len(last) - 1, CLASSES).long()]
        for _ in range(_ROUNDS):
            self.classes = F.normalize(self.members(states[None])[0] @ last)

    def log_power(self, waveform: Tensor) -> Tensor:
        """[batch, samples] to [batch, bins, length], in natural logs."""
        power: Tensor = 4 * self.mel(waveform)
        return power

    def states(self, speech_model: SpeechModel, waveform: Tensor) -> Tensor:
        """[batch, samples] to standardised [batch, states, length, channels], in fp32."""
        states: Tensor = (speech_model(_GAIN * waveform).float() - self.centre) / self.spread
        return states

    def whitened(self, states: Tensor) -> Tensor:
        """To [batch, length, features]. What is said would otherwise drown who says it."""
        return (states @ self.whitening).transpose(1, 2).flatten(2)

    def members(self, states: Tensor) -> Tensor:
        """1 for each frame's class of sound and 0 for the others, [batch, classes, length]."""
        nearest = (states[:, -1] @ self.classes.T).argmax(dim=2)[:, None]
        return (nearest == torch.arange(CLASSES, device=states.device)[:, None]).float()
