"""The forward passes of training. Sequences are [batch, channels, frames] unless noted."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tenuto.models.vits.networks.harmonics import Contour
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.text_encoder import EncodedText
from tenuto.models.vits.training import harmonics
from tenuto.nn.alignment import Alignment, search_alignment
from tenuto.nn.layers import in_fp32
from tenuto.nn.sequences import crop, length_mask, random_starts


@dataclass(frozen=True)
class EncodedAudio:
    """A draw from the posterior. `frame_mask`: [batch, 1, frames]."""

    magnitudes: Tensor
    latent: Tensor
    log_scale: Tensor
    frame_mask: Tensor
    speaker: Tensor | None


@dataclass(frozen=True)
class Segments:
    """A stretch of each clip, `real` and `generated` [batch, samples], and the real log-mels.

    For a voice with harmonics, `source` has what it read from all of the latent, and the truth.
    """

    real: Tensor
    generated: Tensor
    real_mel: Tensor
    source: tuple[Contour, harmonics.Harmonics] | None = None


def encode_audio(
    model: Vits, waveform: Tensor, frame_counts: Tensor, speaker_ids: Tensor
) -> EncodedAudio:
    """`waveform`: [batch, margin + samples + margin]. Counts and ids are [batch]."""
    magnitudes = model.spectrogram.magnitudes(waveform)
    frame_mask = length_mask(frame_counts, magnitudes.shape[2])
    speaker = model.speaker_vectors(speaker_ids)
    mean, log_scale = model.posterior(model.posterior_features(magnitudes), frame_mask, speaker)
    latent = (mean + torch.randn_like(mean) * log_scale.exp()) * frame_mask
    return EncodedAudio(magnitudes, latent, log_scale, frame_mask, speaker)


def decode_segments(
    model: Vits, encoded: EncodedAudio, waveform: Tensor, frame_counts: Tensor, frames: int
) -> Segments:
    audio = model.spec.audio
    starts = random_starts(frame_counts, frames)
    real = crop(waveform[:, None], starts * audio.hop_size + audio.margin, frames * audio.hop_size)
    generated = model.decoder(crop(encoded.latent, starts, frames), encoded.speaker)
    real_mel = model.spectrogram.to_log_mel(crop(encoded.magnitudes, starts, frames))
    if not model.spec.architecture.harmonics:
        return Segments(real[:, 0], generated, real_mel)
    contour = model.harmonics.read(encoded.latent, encoded.frame_mask, encoded.speaker)
    measured = harmonics.measure(model, waveform, encoded.magnitudes)
    # The true pitch drives the sines: a spectral loss cannot pull a wrong one into place.
    voiced = harmonics.voiced_frames(measured, model.harmonics.usual_hz)
    drive = torch.stack([harmonics.driving_pitch(measured, voiced), voiced], 1)
    hertz, voiced = crop(drive, starts, frames).unbind(1)
    sines = model.harmonics.sines(hertz, voiced, crop(contour.envelope, starts, frames))
    return Segments(real[:, 0], generated + sines, real_mel, (contour, measured))


def mel_loss(model: Vits, segments: Segments) -> Tensor:
    distance: Tensor = (model.spectrogram(segments.generated) - segments.real_mel).abs().mean()
    return distance


@torch.no_grad()
def align(
    flowed: Tensor, text: EncodedText, token_counts: Tensor, frame_counts: Tensor
) -> Alignment:
    """The most likely alignment of latents in the prior's space with the tokens' Gaussians."""
    with in_fp32(flowed):
        precision = (-2 * text.log_scale).exp()
        # The log-density is quadratic in the latent, so one product scores every pair.
        powers = torch.cat([flowed.square(), flowed], 1).transpose(1, 2)
        coefficients = torch.cat([-precision / 2, text.mean * precision], 1)
        constants = text.mean.square() * precision / 2 + text.log_scale + math.log(2 * math.pi) / 2
        scores = torch.baddbmm(-constants.sum(1, keepdim=True), powers, coefficients)
    return search_alignment(scores, token_counts, frame_counts)


def kl_loss(flowed: Tensor, encoded: EncodedAudio, mean: Tensor, log_scale: Tensor) -> Tensor:
    """From the posterior to each frame's prior: summed over channels, and a mean over frames."""
    surprise = ((flowed - mean) * (-log_scale).exp()).square() / 2
    divergence = log_scale - encoded.log_scale - 0.5 + surprise
    return (divergence * encoded.frame_mask).sum() / encoded.frame_mask.sum()
