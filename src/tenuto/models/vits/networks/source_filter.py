"""Speech from its pitch, voicing and spectral envelope: pulses and noise through a filter.

It has no weights, so it is as good for a new speaker as for any, and makes any pitch.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.envelope import cosines
from tenuto.audio.spectrogram import AudioFormat
from tenuto.models.vits.networks.phase import turns_of
from tenuto.nn.layers import is_being_traced

CEPSTRA = 80

# Logits of the pulses' share of the power: at 0 Hz in a vowel, and in an unvoiced sound.
_PERIODIC, _APERIODIC = 8.0, -6.0
# A real voice's jitter blurs each harmonic by its number. At this one, half the power is noise.
_HALF_NOISE_HARMONIC = 50
# Room for what a filter puts before its input.
_LEAD = 64
# Seconds long, so that nobody hears it repeat. Unlike drawn noise, it is alike in every runtime.
_NOISE_SAMPLES = 2**17
_LOUDEST = 5.0


def transform_size(audio: AudioFormat) -> int:
    """A whole number of hops, and at least 45 ms."""
    return audio.hop_size * max(math.ceil(0.045 * audio.sample_rate / audio.hop_size), 4)


def between_frames(values: Tensor, factor: int) -> Tensor:
    """[batch, frames, channels] to [batch, frames * factor, channels], in lines between centres."""
    edged = torch.cat([values[:, :1], values, values[:, -1:]], 1)[:, :, None]
    along = (torch.arange(factor, device=values.device).float()[:, None] + 0.5) / factor
    lines = edged[:, :-1] + (edged[:, 1:] - edged[:, :-1]) * along
    return lines.flatten(1, 2)[:, factor // 2 : factor // 2 - factor]


def _minimum_phase(log_amplitudes: Tensor) -> Tensor:
    cepstrum = torch.fft.irfft(log_amplitudes)
    half = cepstrum.shape[1] // 2
    phase: Tensor = torch.fft.rfft(2 * cepstrum[:, :half], 2 * half).imag
    return phase


class SourceFilter(nn.Module):
    """The filter changes twice a frame."""

    amplitudes: Tensor
    phases: Tensor
    bin_hz: Tensor
    window: Tensor
    taper: Tensor
    noise: Tensor

    def __init__(self, audio: AudioFormat) -> None:
        super().__init__()
        self._rate, self._hop = audio.sample_rate, audio.hop_size
        self._size = size = transform_size(audio)
        amplitudes, time = cosines(CEPSTRA, self._rate, size), torch.arange(size)
        # What rings on past the transform's end would wrap around, and click.
        edges = torch.minimum(time / _LEAD, 2 - 2 * time / size).clamp(max=1)
        tables = {
            "amplitudes": amplitudes,
            "phases": _minimum_phase(amplitudes),
            "bin_hz": torch.linspace(0, self._rate / 2, size // 2 + 1),
            "window": torch.hann_window(self._hop),
            "taper": (edges * math.pi / 2).sin().square(),
            "noise": torch.randn(_NOISE_SAMPLES, generator=torch.Generator().manual_seed(0)),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, hertz: Tensor, voiced: Tensor, cepstra: Tensor) -> Tensor:
        """To [batch, frames * hop], from `cepstra` [batch, frames, CEPSTRA].

        `hertz` is unbroken and `voiced` runs from 0 to 1. Both are [batch, frames].
        """
        pulses = self._pulses(between_frames(hertz[..., None], self._hop)[..., 0])
        noise = self.noise[torch.arange(pulses.shape[1], device=hertz.device) % _NOISE_SAMPLES]
        harmonic = self.bin_hz / between_frames(hertz[..., None], 2)
        in_a_vowel = _PERIODIC * (1 - harmonic / _HALF_NOISE_HARMONIC)
        logits = between_frames(voiced[..., None], 2) * (in_a_vowel - _APERIODIC) + _APERIODIC
        # Not by sigmoid, which onnxruntime only approximates near 0 and 1.
        of_pulses, of_noise = ((1 + each.exp()).rsqrt() for each in (-logits, logits))
        real, imaginary = (
            of_pulses * periodic + of_noise * aperiodic
            for periodic, aperiodic in zip(
                self._spectra(pulses), self._spectra(noise[None]), strict=True
            )
        )
        cepstra = between_frames(cepstra, 2)
        gain, phase = (cepstra @ self.amplitudes).clamp(max=_LOUDEST).exp(), cepstra @ self.phases
        cos, sin = gain * phase.cos(), gain * phase.sin()
        pieces = self._pieces(real * cos - imaginary * sin, real * sin + imaginary * cos)
        return self._overlapped(pieces * self.taper)[:, : pulses.shape[1]]

    def _pulses(self, hertz: Tensor) -> Tensor:
        """Every harmonic under half the sample rate, with a variance of 1. [batch, samples]."""
        half_angle = math.pi * (turns_of(hertz, self._rate) - 0.5)
        half_angle = torch.where(half_angle.abs() < 1e-6, 1e-6, half_angle)
        room = self._rate / 2 / hertz - 1
        count = room.floor()
        whole = ((2 * count + 1) * half_angle).sin() / half_angle.sin() - 1
        # The next harmonic fades in, so that a glide does not click.
        fading = 2 * (room - count) * (2 * (count + 1) * half_angle).cos()
        return (whole + fading) * (hertz / self._rate).sqrt()

    def _spectra(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Real and imaginary parts, [batch, 2 * frames, bins]."""
        step = self._hop // 2
        rows = F.pad(source, (step // 2, step - step // 2)).reshape(source.shape[0], -1, step)
        frames = torch.cat([rows[:, :-1], rows[:, 1:]], 2) * self.window
        if is_being_traced():
            cos, sin = self._waves(_LEAD, self._hop)
            return frames @ cos, frames @ -sin
        spectra = torch.fft.rfft(F.pad(frames, (_LEAD, 0)), self._size)
        return spectra.real, spectra.imag

    def _pieces(self, real: Tensor, imaginary: Tensor) -> Tensor:
        if is_being_traced():
            counts = torch.full_like(self.bin_hz, 2 / self._size)
            counts = torch.cat([counts[:1] / 2, counts[1:-1], counts[-1:] / 2])
            cos, sin = self._waves(0, self._size)
            return (real * counts) @ cos.t() - (imaginary * counts) @ sin.t()
        pieces: Tensor = torch.fft.irfft(torch.complex(real, imaginary), self._size)
        return pieces

    def _waves(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        """[count, bins], for products in place of an FFT, which Piper's opset lacks."""
        steps = torch.arange(first, first + count)[:, None] * torch.arange(self._size // 2 + 1)
        angles = (steps % self._size).float() * (2 * math.pi / self._size)
        return angles.cos(), angles.sin()

    def _overlapped(self, pieces: Tensor) -> Tensor:
        step = self._hop // 2
        parts = pieces.split(step, 2)
        first, *others = (F.pad(p, (0, 0, at, len(parts) - 1 - at)) for at, p in enumerate(parts))
        return sum(others, first).flatten(1)[:, _LEAD + step // 2 :]
