"""The period and spectrogram discriminators' update, and what they tell the generator."""

from functools import partial

import torch
from torch import Tensor

from tenuto.engine import Context, Phase
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.preparing import weights_ready
from tenuto.models.styletts2.training import losses
from tenuto.nn.discriminators import Discriminators, LayerOutputs
from tenuto.nn.losses import scores_of_both


def _judges(model: StyleTts2) -> tuple[Discriminators, Discriminators]:
    return model.period_discriminator, model.spectrogram_discriminator


def _discriminate(model: StyleTts2, waveform: Tensor) -> LayerOutputs:
    return [layers for each in _judges(model) for layers in each(waveform)]


def real_speech(context: Context, against_recording: bool) -> Tensor:
    real: Tensor = context["target"].waveform if against_recording else context["reconstruction"]
    return real


def reads_for(against_recording: bool) -> list[str]:
    """The shared values that `real_speech` needs."""
    return ["target"] if against_recording else ["target", "reconstruction"]


def discriminator_phase(model: StyleTts2, generated: str, against_recording: bool = True) -> Phase:
    """`generated` names the shared value that they learn to tell from real speech."""

    def loss(context: Context) -> dict[str, Tensor]:
        real = real_speech(context, against_recording)
        with weights_ready(real, *_judges(model)):
            scores = scores_of_both(partial(_discriminate, model), real, context[generated])
        return {"discriminator": losses.discriminator_loss(*scores)}

    reads = [generated, *reads_for(against_recording)]
    return Phase("discriminator", loss, ["discriminator"], reads=reads)


def adversarial_loss(model: StyleTts2, real: Tensor, generated: Tensor) -> Tensor:
    """Both [batch, samples]."""
    with weights_ready(real, *_judges(model)):
        with torch.no_grad():
            of_real = _discriminate(model, real)
        return losses.adversarial_loss(of_real, _discriminate(model, generated))
