"""What the harmonic source learns from: the pitch and the harmonics' levels in real audio."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.pitch import track_pitch
from tenuto.engine import Loss
from tenuto.models.vits.networks.harmonics import Contour, HarmonicSource
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.settings import LossWeights

_NEIGHBOURS = 5
_LARGEST_JUMP_OCTAVES = 0.15
# Further from the usual pitch, the tracker has more likely taken a multiple of the period.
_FURTHEST_OCTAVES = 1.0


class Harmonics(NamedTuple):
    """`hertz`: [batch, frames], 0 where unvoiced. `log_amplitudes`: [batch, harmonics, frames]."""

    hertz: Tensor
    log_amplitudes: Tensor


@torch.no_grad()
def measure(model: Vits, with_margins: Tensor, magnitudes: Tensor) -> Harmonics:
    """Of audio [batch, margin + samples + margin] and its spectrogram [batch, bins, frames]."""
    audio, frames = model.spec.audio, magnitudes.shape[2]
    # The tracker's frames are to lie at the centres of the spectrogram's.
    early, offset = divmod(audio.fft_size // 2, audio.hop_size)
    shifted = F.pad(with_margins[:, offset:], (0, audio.hop_size))
    hertz = track_pitch(shifted, audio.sample_rate, audio.hop_size)[:, early : early + frames]
    around = F.pad(hertz, (_NEIGHBOURS // 2,) * 2).unfold(1, _NEIGHBOURS, 1)
    jump = (hertz / around.sort(2).values[..., _NEIGHBOURS // 2]).log2().abs()
    hertz = torch.where(jump < _LARGEST_JUMP_OCTAVES, hertz, 0)
    bins = model.harmonics.multiples(hertz) * (audio.fft_size / audio.sample_rate)
    peaks = F.max_pool2d(magnitudes, (3, 1), 1, (1, 0))
    peaks = peaks.gather(1, bins.round().long().clamp(max=audio.linear_bins - 1))
    # A Hann window gives a sine of amplitude 1 a peak of a quarter of its length.
    return Harmonics(hertz, (peaks / (audio.window_size / 4)).log())


def voiced_frames(measured: Harmonics, usual_hz: Tensor | float) -> Tensor:
    """A float mask [batch, frames]."""
    return ((measured.hertz / usual_hz).log2().abs() < _FURTHEST_OCTAVES).float()


def driving_pitch(measured: Harmonics, voiced: Tensor) -> Tensor:
    """[batch, frames]. A sine fades over the frame beside it, and keeps its pitch meanwhile."""
    hertz = measured.hertz * voiced
    return torch.where(hertz > 0, hertz, F.max_pool1d(hertz, 3, 1, 1))


def source_losses(
    source: HarmonicSource,
    contour: Contour,
    measured: Harmonics,
    usual_hz: Tensor | float,
    frame_mask: Tensor,
    weights: LossWeights,
) -> dict[str, Loss]:
    """Each is a mean over all frames, so that micro-batches add up exactly."""
    inside = frame_mask[:, 0]
    voiced = voiced_frames(measured, usual_hz) * inside
    octaves = torch.where(voiced > 0, measured.hertz / usual_hz, 1).log2()
    heard = source.multiples(measured.hertz) < source.highest_hz
    levels = source.log_amplitudes(measured.hertz, contour.envelope) - measured.log_amplitudes
    errors = {
        "pitch": (contour.octaves - octaves).abs() * voiced,
        "voicing": F.binary_cross_entropy_with_logits(contour.voicing, voiced, reduction="none"),
        "envelope": (levels.abs() * heard).sum(1) / heard.sum(1).clamp(min=1) * voiced,
    }
    return {
        name: Loss((error * inside).sum() / inside.sum(), getattr(weights, name), per="frames")
        for name, error in errors.items()
    }
