"""VITS as a whole, and how it speaks."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tenuto.audio.spectrogram import Spectrogram
from tenuto.models.vits.networks.durations import DurationPosterior, DurationPredictor
from tenuto.models.vits.networks.flow import Flow
from tenuto.models.vits.networks.harmonics import HarmonicSource
from tenuto.models.vits.networks.posterior import PosteriorEncoder
from tenuto.models.vits.networks.text_encoder import TextEncoder
from tenuto.models.vits.spec import Architecture, Sampling, VoiceSpec
from tenuto.nn.discriminators import Discriminator
from tenuto.nn.hifigan import HifiGan
from tenuto.nn.sequences import length_mask, take, token_of_each_frame

TRAINING_PARTS = ("posterior", "duration_posterior", "discriminator")

# About 3 seconds: far above real speech, but an untrained voice cannot ask for hours.
_MOST_FRAMES_PER_TOKEN = 256
_JUDGED_FFT_SIZES = (256, 512, 1024)


class Synthesis(NamedTuple):
    """`waveform`: [batch, samples]. `latent`: [batch, channels, frames].
    `durations`: [batch, tokens].
    """

    waveform: Tensor
    latent: Tensor
    durations: Tensor


def _discriminator(sizes: Architecture) -> Discriminator:
    if sizes.discriminator_kind == "spectrogram":
        return Discriminator.of_spectrograms(_JUDGED_FFT_SIZES, sizes.discriminator_channels)
    return Discriminator.of_waveforms(sizes.discriminator_periods, sizes.discriminator_channels)


class Vits(nn.Module):
    """The networks that speak, and those of `TRAINING_PARTS` that are asked for."""

    def __init__(self, spec: VoiceSpec, training_parts: Collection[str] = ()) -> None:
        super().__init__()
        self.spec = spec
        sizes, speaker_channels = spec.architecture, spec.speaker_channels
        self.spectrogram = Spectrogram(spec.audio)
        self.text_encoder = TextEncoder(spec.embedding_rows, sizes)
        self.durations = DurationPredictor(sizes, speaker_channels)
        self.flow = Flow(sizes, speaker_channels)
        self.decoder = HifiGan(
            sizes.latent_channels,
            sizes.decoder_channels,
            list(zip(sizes.upsample_rates, sizes.upsample_kernels, strict=True)),
            list(zip(sizes.residual_kernels, sizes.residual_dilations, strict=True)),
            sizes.residual_pairs,
            speaker_channels,
        )
        if sizes.harmonics:
            self.harmonics = HarmonicSource(spec)
        if spec.speakers:
            self.speakers = nn.Embedding(len(spec.speakers), speaker_channels)
        if "posterior" in training_parts:
            self.posterior = PosteriorEncoder(spec)
        if "duration_posterior" in training_parts:
            self.duration_posterior = DurationPosterior(sizes)
        if "discriminator" in training_parts:
            self.discriminator = _discriminator(sizes)

    @property
    def training_parts(self) -> list[str]:
        return [part for part in TRAINING_PARTS if hasattr(self, part)]

    @property
    def device(self) -> torch.device:
        return self.text_encoder.embedding.weight.device

    def speaker_vectors(self, speaker_ids: Tensor) -> Tensor | None:
        """[batch] to [batch, speaker channels, 1], or None for a voice without a speaker table."""
        return self.speakers(speaker_ids)[:, :, None] if self.spec.speakers else None

    def posterior_features(self, magnitudes: Tensor) -> Tensor:
        """[batch, linear bins, frames] to what the posterior encoder takes."""
        return self.spectrogram.to_log_mel(magnitudes) if self.posterior.takes_mels else magnitudes

    def forward(
        self,
        tokens: Tensor,
        token_counts: Tensor,
        scales: Tensor,
        speaker_ids: Tensor,
        most_frames: int | None = None,
    ) -> Synthesis:
        """Speak `tokens` [batch, tokens]. Counts and ids are [batch].

        `scales` [3] holds the noise, the length scale and the duration noise, in Piper's order.
        """
        speaker = self.speaker_vectors(speaker_ids)
        token_mask = length_mask(token_counts, tokens.shape[1])
        text = self.text_encoder(tokens, token_mask)
        lengths = self.token_lengths(text.hidden, token_mask, speaker, scales[2])
        durations = (lengths * token_mask[:, 0] * scales[1]).ceil().long()

        frame_counts = durations.sum(1).clamp(1, most_frames)
        frames = frame_counts.max()
        frame_mask = length_mask(frame_counts, frames)
        owners = token_of_each_frame(durations, frames)
        mean, log_scale = take(text.mean, owners), take(text.log_scale, owners)
        prior_sample = mean + torch.randn_like(mean) * log_scale.exp() * scales[0]
        latent = self.flow.inverse(prior_sample, frame_mask, speaker) * frame_mask
        waveform = self.decoder(latent, speaker)
        if self.spec.architecture.harmonics:
            waveform = (waveform + self.harmonics(latent, frame_mask, speaker)).clamp(-1, 1)
        return Synthesis(waveform, latent, durations)

    def token_lengths(
        self, hidden: Tensor, token_mask: Tensor, speaker: Tensor | None, noise: Tensor | float
    ) -> Tensor:
        """Encoded text [batch, channels, tokens] to a draw of unrounded frames [batch, tokens]."""
        drawn = torch.randn_like(hidden[:, :2]) * noise
        lengths = self.durations(hidden, token_mask, speaker, drawn).exp()
        # Written as a choice, so that NaN also gets the limit.
        return torch.where(lengths < _MOST_FRAMES_PER_TOKEN, lengths, _MOST_FRAMES_PER_TOKEN)

    @torch.no_grad()
    def speak(
        self,
        tokens: Collection[int],
        speaker: int,
        sampling: Sampling,
        most_frames: int | None = None,
    ) -> Synthesis:
        """One sentence, as a batch of one."""
        scales = [sampling.noise, sampling.length_scale, sampling.duration_noise]
        inputs = ([list(map(int, tokens))], [len(tokens)], scales, [speaker])
        result: Synthesis = self(
            *(torch.tensor(v, device=self.device) for v in inputs), most_frames
        )
        return result
