"""Sines on a predicted pitch, added to the decoder's waveform.

A HiFi-GAN makes only the pitches that it has learned, and takes hours to learn others: asked for
one an octave away, it whispers. These sines can have any pitch at once. What they read from the
latent is the distance from the speaker's usual pitch, which carries over to another speaker.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.vits.networks.phase import turns_of
from tenuto.models.vits.spec import VoiceSpec
from tenuto.nn.layers import in_fp32, same_conv

_CHANNELS, _ENVELOPE_BINS, _SLOPE = 96, 48, 0.1
_HIGHEST_HZ, _MEL_BREAK_HZ = 9000.0, 700.0
# Where an untrained envelope lies: the log amplitude of speech at 0 Hz, and its fall per bin.
_START_LEVEL, _START_FALL = -3.5, 1 / 12
_MOST_OCTAVES = 2.0
# A frame that is half voiced would sound like a hum beneath a hiss.
_VOICING_SHARPNESS = 3.0


class Contour(NamedTuple):
    """`octaves` above the usual pitch and `voicing` logits: [batch, frames].

    `envelope`: log amplitudes along the mel scale, [batch, bins, frames].
    """

    octaves: Tensor
    voicing: Tensor
    envelope: Tensor


class HarmonicSource(nn.Module):
    """Silent while `usual_hz`, the speaker's median pitch, is 0."""

    usual_hz: Tensor

    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__()
        self._count, self._audio = spec.architecture.harmonics, spec.audio
        self.highest_hz = min(_HIGHEST_HZ, 0.45 * spec.audio.sample_rate)
        self.input = same_conv(spec.architecture.latent_channels, _CHANNELS, 5)
        self.from_speaker = (
            nn.Conv1d(spec.speaker_channels, _CHANNELS, 1) if spec.speaker_channels else None
        )
        self.layers = nn.ModuleList(same_conv(_CHANNELS, _CHANNELS, 5, each) for each in (1, 2))
        self.output = nn.Conv1d(_CHANNELS, 2 + _ENVELOPE_BINS, 1)
        self.register_buffer("usual_hz", torch.zeros(1))

    def forward(self, latent: Tensor, frame_mask: Tensor, speaker: Tensor | None) -> Tensor:
        """[batch, latent channels, frames] to [batch, samples]."""
        contour = self.read(latent, frame_mask, speaker)
        hertz = self.usual_hz * 2 ** contour.octaves.clamp(-_MOST_OCTAVES, _MOST_OCTAVES)
        voiced = (_VOICING_SHARPNESS * contour.voicing).sigmoid() * frame_mask[:, 0]
        return self.sines(hertz, voiced, contour.envelope)

    def read(self, latent: Tensor, frame_mask: Tensor, speaker: Tensor | None) -> Contour:
        hidden = self.input(latent)
        if self.from_speaker:
            hidden = hidden + self.from_speaker(speaker)
        for layer in self.layers:
            hidden = hidden + layer(F.leaky_relu(hidden, _SLOPE) * frame_mask)
        with in_fp32(hidden):
            values = self.output(F.leaky_relu(hidden.float(), _SLOPE))
        return Contour(values[:, 0], values[:, 1], values[:, 2:])

    def multiples(self, hertz: Tensor) -> Tensor:
        """[batch, frames] to each harmonic's frequency, [batch, harmonics, frames]."""
        return hertz[:, None] * self._numbers(hertz)

    def log_amplitudes(self, hertz: Tensor, envelope: Tensor) -> Tensor:
        """The envelope at each harmonic of `hertz` [batch, frames]: [batch, harmonics, frames]."""
        mels = (1 + self.multiples(hertz) / _MEL_BREAK_HZ).log()
        position = mels * ((_ENVELOPE_BINS - 1) / math.log1p(self.highest_hz / _MEL_BREAK_HZ))
        # As an integer first, so that a pitch that is not finite cannot index out of bounds.
        below = position.long().clamp(0, _ENVELOPE_BINS - 2)
        low, high = envelope.gather(1, below), envelope.gather(1, below + 1)
        between = (position - below).clamp(max=1)
        return low + (high - low) * between + _START_LEVEL - _START_FALL * position

    def sines(self, hertz: Tensor, voiced: Tensor, envelope: Tensor) -> Tensor:
        """`hertz` and the gain `voiced`, both [batch, frames], to [batch, samples]."""
        heard = (self.multiples(hertz) < self.highest_hz) & (self.usual_hz > 0)
        amplitudes = self.log_amplitudes(hertz, envelope).clamp(max=0).exp()
        amplitudes = amplitudes * heard.float() * voiced[:, None]
        turns = turns_of(self._per_sample(hertz[:, None])[:, 0], self._audio.sample_rate)[:, None]
        numbers = self._numbers(hertz)
        # Harmonics that all start together would add up to clicks.
        phases = 2 * math.pi * numbers * turns + math.pi * numbers.square() / self._count
        return (self._per_sample(amplitudes) * phases.sin()).sum(1)

    def _numbers(self, like: Tensor) -> Tensor:
        return torch.arange(1, self._count + 1, device=like.device).float()[:, None]

    def _per_sample(self, values: Tensor) -> Tensor:
        """[batch, channels, frames] to [batch, channels, samples], in lines between centres."""
        hop = self._audio.hop_size
        edged = torch.cat([values[..., :1], values, values[..., -1:]], 2)[..., None]
        along = (torch.arange(hop, device=values.device).float() + 0.5) / hop
        lines = edged[:, :, :-1] + (edged[:, :, 1:] - edged[:, :, :-1]) * along
        return lines.flatten(2)[..., hop // 2 : hop // 2 - hop]
