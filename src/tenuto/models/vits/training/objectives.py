"""The losses of the adversarial stages, on whole clips."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from tenuto.engine import Context, Loss
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.text_encoder import EncodedText
from tenuto.models.vits.training import harmonics, passes
from tenuto.models.vits.training.batch import ClipBatch
from tenuto.models.vits.training.passes import EncodedAudio, Segments
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.nn.alignment import Alignment
from tenuto.nn.discriminators import LayerOutputs
from tenuto.nn.losses import adversarial_loss, discriminator_loss, feature_loss, scores_of_both
from tenuto.nn.sequences import length_mask, take, token_of_each_frame


@dataclass(frozen=True)
class Reconstruction:
    """`first_frames` [batch] is where in each clip `encoded` begins."""

    encoded: EncodedAudio
    segments: Segments
    first_frames: Tensor


def flag_failures(context: Context, alignment: Alignment) -> Tensor:
    """The durations [batch, tokens], with the update skipped if any clip has none."""
    for reason, failed in alignment.failures().items():
        context.flag(reason, failed)
    return alignment.unchecked_durations


class Objectives:
    def __init__(self, model: Vits, settings: VitsSettings) -> None:
        self.model = model
        self.settings = settings

    def reconstruct(self, context: Context) -> Reconstruction:
        batch: ClipBatch = context.batch
        starts = torch.zeros_like(batch.frame_counts)
        return self._reconstruct(batch, batch.waveform, batch.frame_counts, starts)

    def _reconstruct(
        self, batch: ClipBatch, waveform: Tensor, frame_counts: Tensor, first_frames: Tensor
    ) -> Reconstruction:
        encoded = passes.encode_audio(self.model, waveform, frame_counts, batch.speaker_ids)
        frames = self.settings.segment_frames
        segments = passes.decode_segments(self.model, encoded, waveform, frame_counts, frames)
        return Reconstruction(encoded, segments, first_frames)

    def discriminate(self, context: Context) -> tuple[LayerOutputs, LayerOutputs]:
        """One pass for both players. The two stay apart, so the generator's backward is half."""
        segments: Segments = context["reconstruction"].segments
        with parametrize.cached():
            discriminator = self.model.discriminator
            return discriminator(segments.real), discriminator(segments.generated)

    def discriminator_from_outputs(self, context: Context) -> dict[str, Loss]:
        return {"loss": Loss(discriminator_loss(*context["outputs"]))}

    def generator_from_outputs(self, context: Context) -> dict[str, Loss]:
        return self._generator(context, *context["outputs"])

    def discriminator(self, context: Context) -> dict[str, Loss]:
        segments: Segments = context["reconstruction"].segments
        scores = scores_of_both(self.model.discriminator, segments.real, segments.generated)
        return {"loss": Loss(discriminator_loss(*scores))}

    def generator(self, context: Context) -> dict[str, Loss]:
        segments: Segments = context["reconstruction"].segments
        with parametrize.cached():
            generated = self.model.discriminator(segments.generated)
            with torch.no_grad():
                real = self.model.discriminator(segments.real)
        return self._generator(context, real, generated)

    def _generator(
        self, context: Context, real: LayerOutputs, generated: LayerOutputs
    ) -> dict[str, Loss]:
        reconstruction: Reconstruction = context["reconstruction"]
        weights = self.settings.losses
        return {
            "mel": Loss(passes.mel_loss(self.model, reconstruction.segments), weights.mel),
            **self.prior_losses(context, reconstruction),
            **self._source_losses(reconstruction),
            "adversarial": Loss(adversarial_loss(generated), weights.adversarial),
            "features": Loss(feature_loss(real, generated), weights.features),
        }

    def _source_losses(self, reconstruction: Reconstruction) -> dict[str, Loss]:
        if reconstruction.segments.source is None:
            return {}
        source, frame_mask = self.model.harmonics, reconstruction.encoded.frame_mask
        return harmonics.source_losses(
            source,
            *reconstruction.segments.source,
            source.usual_hz,
            frame_mask,
            self.settings.losses,
        )

    def prior_losses(self, context: Context, reconstruction: Reconstruction) -> dict[str, Loss]:
        batch: ClipBatch = context.batch
        encoded = reconstruction.encoded
        text = self.encode_text(batch)
        flowed = self.model.flow(encoded.latent, encoded.frame_mask, encoded.speaker)
        alignment = passes.align(flowed, text, batch.token_counts, batch.frame_counts)
        durations = flag_failures(context, alignment)
        owners = token_of_each_frame(durations, flowed.shape[2])
        kl = passes.kl_loss(flowed, encoded, take(text.mean, owners), take(text.log_scale, owners))
        return {
            "kl": Loss(kl, self.settings.losses.kl, per="frames"),
            **self.duration_loss(batch, text, durations, encoded.speaker),
        }

    def encode_text(self, batch: ClipBatch) -> EncodedText:
        token_mask = length_mask(batch.token_counts, batch.tokens.shape[1])
        text: EncodedText = self.model.text_encoder(batch.tokens, token_mask)
        return text

    def duration_loss(
        self, batch: ClipBatch, text: EncodedText, durations: Tensor, speaker: Tensor | None
    ) -> dict[str, Loss]:
        if not self.settings.train_text:
            return {}
        model, token_mask = self.model, length_mask(batch.token_counts, batch.tokens.shape[1])
        bound = model.duration_posterior(
            model.durations, durations, text.hidden, token_mask, speaker
        )
        return {"duration": Loss(bound, self.settings.losses.duration, per="tokens")}
