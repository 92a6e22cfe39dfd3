"""VITS as a whole, and how it speaks."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.audio.spectrogram import Spectrogram
from tenuto.models.vits.networks.durations import DurationPosterior, DurationPredictor
from tenuto.models.vits.networks.flow import Flow
from tenuto.models.vits.networks.harmonics import HarmonicSource
from tenuto.models.vits.networks.posterior import PosteriorEncoder
from tenuto.models.vits.networks.revoicer import Revoicer, describe_frames, describe_tokens, evened
from tenuto.models.vits.networks.text_encoder import TextEncoder
from tenuto.models.vits.spec import Architecture, Sampling, VoiceSpec
from tenuto.nn.discriminators import Discriminators
from tenuto.nn.hifigan import HifiGan
from tenuto.nn.sequences import length_mask, take, token_of_each_frame

TRAINING_PARTS = ("posterior", "duration_posterior", "discriminator")

# About 3 seconds: far above real speech, but an untrained voice cannot ask for hours.
_MOST_FRAMES_PER_TOKEN = 256
_DISCRIMINATOR_FFT_SIZES = (256, 512, 1024)
# Piper puts nothing between sentences, and a revoicer learns no silence from a clip's ends.
_REST_SECONDS = 0.25


class Synthesis(NamedTuple):
    """`waveform`: [batch, samples]. `latent`: [batch, channels, frames].
    `durations`: [batch, tokens].
    """

    waveform: Tensor
    latent: Tensor
    durations: Tensor


def _decoder(sizes: Architecture, speaker_channels: int) -> HifiGan:
    return HifiGan(
        sizes.latent_channels,
        sizes.decoder_channels,
        list(zip(sizes.upsample_rates, sizes.upsample_kernels, strict=True)),
        list(zip(sizes.residual_kernels, sizes.residual_dilations, strict=True)),
        sizes.residual_pairs,
        speaker_channels,
    )


def _frames_of(
    durations: Tensor, most_frames: int | None, padded_length: Callable[[int], int] | None = None
) -> tuple[Tensor, Tensor]:
    """Each frame's token [batch, frames], and the mask [batch, 1, frames]."""
    frame_counts = durations.sum(1).clamp(1, most_frames)
    longest = frame_counts.max()
    frames = padded_length(int(longest)) if padded_length else longest
    return token_of_each_frame(durations, frames), length_mask(frame_counts, frames)


def _discriminator(sizes: Architecture) -> Discriminators:
    if sizes.discriminator_kind == "spectrogram":
        return Discriminators.of_spectrograms(
            _DISCRIMINATOR_FFT_SIZES, sizes.discriminator_channels
        )
    return Discriminators.of_waveforms(sizes.discriminator_periods, sizes.discriminator_channels)


class Vits(nn.Module):
    """The networks that speak, and those of `TRAINING_PARTS` that `optional_parts` names.

    Beside a revoicer, the decoder is optional too.
    """

    def __init__(self, spec: VoiceSpec, optional_parts: Collection[str] = ()) -> None:
        super().__init__()
        self.spec = spec
        sizes, speaker_channels = spec.architecture, spec.speaker_channels
        self.spectrogram = Spectrogram(spec.audio)
        self.text_encoder = TextEncoder(spec.embedding_rows, sizes)
        self.durations = DurationPredictor(sizes, speaker_channels)
        self.flow = Flow(sizes, speaker_channels)
        if "decoder" in optional_parts or not sizes.revoicer_channels:
            self.decoder = _decoder(sizes, speaker_channels)
            if sizes.harmonics:
                self.harmonics = HarmonicSource(spec)
        if sizes.revoicer_channels:
            self.revoicer = Revoicer(spec)
        if spec.speakers:
            self.speakers = nn.Embedding(len(spec.speakers), speaker_channels)
        if "posterior" in optional_parts:
            self.posterior = PosteriorEncoder(spec)
        if "duration_posterior" in optional_parts:
            self.duration_posterior = DurationPosterior(sizes)
        if "discriminator" in optional_parts:
            self.discriminator = _discriminator(sizes)

    @property
    def training_parts(self) -> list[str]:
        return [part for part in TRAINING_PARTS if hasattr(self, part)]

    @property
    def is_revoiced(self) -> bool:
        return hasattr(self, "revoicer") and self.revoicer.is_ready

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
        padded_length: Callable[[int], int] | None = None,
    ) -> Synthesis:
        """Speak `tokens` [batch, tokens]. Counts and ids are [batch].

        `scales` [3] holds the noise, the length scale and the duration noise, in Piper's order.
        `padded_length` says how many frames the decoder gets for so many of speech.
        """
        token_mask = length_mask(token_counts, tokens.shape[1])
        if self.is_revoiced:
            return self._revoiced(tokens, token_mask, scales, speaker_ids, most_frames)
        speaker = self.speaker_vectors(speaker_ids)
        text = self.text_encoder(tokens, token_mask)
        lengths = self.token_lengths(text.hidden, token_mask, speaker, scales[2])
        durations = (lengths * token_mask[:, 0] * scales[1]).ceil().long()
        owners, frame_mask = _frames_of(durations, most_frames, padded_length)
        mean, log_scale = take(text.mean, owners), take(text.log_scale, owners)
        prior_sample = mean + torch.randn_like(mean) * log_scale.exp() * scales[0]
        latent = self.flow.inverse(prior_sample, frame_mask, speaker) * frame_mask
        waveform = self.decoder(latent, speaker)
        if self.spec.architecture.harmonics:
            waveform = (waveform + self.harmonics(latent, frame_mask, speaker)).clamp(-1, 1)
        return Synthesis(waveform, latent, durations)

    def _revoiced(
        self,
        tokens: Tensor,
        token_mask: Tensor,
        scales: Tensor,
        speaker_ids: Tensor,
        most_frames: int | None,
    ) -> Synthesis:
        revoicer, inside = self.revoicer, token_mask[:, 0]
        speaker = self.speaker_vectors(speaker_ids)
        text = revoicer.read(self.text_encoder, tokens, token_mask)
        lengths = self.token_lengths(text.hidden, token_mask, speaker, scales[2])
        lengths = evened(lengths, inside, revoicer.usual_length)
        identity = revoicer.predictors.identify(tokens, speaker_ids)
        hidden, mask = text.hidden.transpose(1, 2), token_mask.transpose(1, 2)
        phrasing = revoicer.predictors.phrase(
            describe_tokens(hidden, lengths, mask), identity, mask
        )
        durations = revoicer.durations(lengths, phrasing.stretch, scales[1]) * inside.long()
        owners, frame_mask = _frames_of(durations, most_frames)
        prior = take(text.mean, owners)
        latent = self.flow.inverse(prior, frame_mask, speaker)
        waveform = revoicer(
            describe_frames(latent, prior, durations),
            take(identity.transpose(1, 2), owners).transpose(1, 2),
            revoicer.melody(phrasing.melody, inside, scales[0]).gather(1, owners),
            frame_mask.transpose(1, 2),
            speaker_ids,
        )
        rest = round(_REST_SECONDS * self.spec.audio.sample_rate / self.spec.audio.hop_size)
        is_last = (inside - F.pad(inside[:, 1:], (0, 1))).long()
        waveform = F.pad(waveform, (0, rest * self.spec.audio.hop_size))
        return Synthesis(waveform, F.pad(latent, (0, rest)), durations + rest * is_last)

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
