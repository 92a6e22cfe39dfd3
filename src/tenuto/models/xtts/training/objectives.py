"""The losses of the three stages."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parametrize

from tenuto.audio.spectrogram import AudioFormat, Spectrogram
from tenuto.engine import Context, Loss
from tenuto.models.xtts.networks.decoder import stretch
from tenuto.models.xtts.networks.dvae import Dvae
from tenuto.models.xtts.networks.gpt import Gpt
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import OUTPUT_RATE
from tenuto.models.xtts.training.feeds import IGNORED, DecoderInputs, GptInputs
from tenuto.models.xtts.training.settings import XttsSettings
from tenuto.nn.discriminators import Discriminators
from tenuto.nn.losses import adversarial_loss, discriminator_loss, feature_loss, scores_of_both
from tenuto.nn.sequences import crop


def dvae_losses(dvae: Dvae, settings: XttsSettings, context: Context) -> dict[str, Loss]:
    log_mel = dvae.log_mel(context.batch.tensors)
    points = dvae.encode(log_mel)
    codes = dvae.codebook.nearest(points)
    nearest = dvae.codebook.vectors[codes]
    # A base's rare codes mean something to its GPT, so they stay where they are.
    dvae.codebook.learn(
        points.detach().flatten(0, 1), codes.flatten(), revive=settings.base is None
    )
    rebuilt = dvae.decode(points + (nearest - points).detach())
    return {
        "reconstruction": Loss(F.mse_loss(rebuilt, log_mel)),
        "commitment": Loss(F.mse_loss(points, nearest), settings.losses.commitment),
    }


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """`logits`: [batch, length, classes]. The mean over `targets` [batch, length] that count."""
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=IGNORED)


def gpt_losses(gpt: Gpt, settings: XttsSettings, context: Context) -> dict[str, Loss]:
    inputs: GptInputs = context.batch.tensors
    prompt = gpt.prompt_encoder(inputs.prompt_audio)
    text, latents = gpt(
        prompt, inputs.tokens, inputs.token_counts, inputs.codes, settings.show_text_stop
    )
    text_loss = cross_entropy(gpt.text_head(text), inputs.text_targets)
    return {
        "codes": Loss(cross_entropy(gpt.code_head(latents), inputs.code_targets), per="codes"),
        "text": Loss(text_loss, settings.losses.text, per="tokens"),
    }


def output_spectrogram() -> Spectrogram:
    return Spectrogram(AudioFormat(sample_rate=OUTPUT_RATE))


class DecoderObjectives:
    """Its state is the step at which its stage began."""

    def __init__(
        self,
        model: Xtts,
        discriminator: Discriminators,
        spectrogram: Spectrogram,
        settings: XttsSettings,
    ) -> None:
        self._model, self._discriminator, self._spectrogram = model, discriminator, spectrogram
        self._settings = settings
        self._first_step: int | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"first_step": self._first_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._first_step = state["first_step"]

    def generate(self, context: Context) -> Tensor:
        """[batch, samples]. Whole clips are stretched, so that a crop lines up as in speech."""
        inputs: DecoderInputs = context.batch.tensors
        frames = crop(stretch(inputs.latents), inputs.starts, self._settings.segment_frames)
        waveform: Tensor = self._model.decoder(frames, inputs.vectors[:, :, None])
        return waveform

    def discriminator(self, context: Context) -> dict[str, Loss]:
        real, generated = context.batch.tensors.waveform, context["generated"]
        scores = scores_of_both(self._discriminator, real, generated)
        return {"adversarial": Loss(discriminator_loss(*scores))}

    def decoder(self, context: Context) -> dict[str, Loss]:
        real, generated = context.batch.tensors.waveform, context["generated"]
        weights, trust = self._settings.losses, self._trust(context.step)
        with parametrize.cached():
            of_generated = self._discriminator(generated)
            with torch.no_grad():
                of_real, real_mel = self._discriminator(real), self._spectrogram(real)
        losses = {
            "mel": Loss(F.l1_loss(self._spectrogram(generated), real_mel), weights.mel),
            "adversarial": Loss(adversarial_loss(of_generated), trust * weights.adversarial),
            "features": Loss(feature_loss(of_real, of_generated), trust * weights.features),
        }
        if weights.speaker:
            heard, meant = (self._model.speaker_encoder(w, OUTPUT_RATE) for w in (generated, real))
            losses["speaker"] = Loss(1 - (heard * meant).sum(1).mean(), weights.speaker)
        return losses

    def _trust(self, step: int) -> float:
        """The factor on the losses that come from the discriminator."""
        if self._first_step is None:
            self._first_step = step
        return min((step - self._first_step + 1) / (self._settings.adversarial_ramp_steps + 1), 1)
