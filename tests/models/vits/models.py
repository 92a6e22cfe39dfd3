"""Small VITS models in which no layer starts at zero."""

import torch

from tenuto.audio.spectrogram import AudioFormat
from tenuto.models.vits.networks.model import TRAINING_PARTS, Vits
from tenuto.models.vits.spec import Architecture, Sampling, VoiceSpec
from tenuto.models.vits.training.presets import PRESETS
from tenuto.text.front_end import FrontEnd

NO_NOISE = Sampling(noise=0, duration_noise=0)


def small_model(speakers=(), front_end=None, **sizes):
    spec = VoiceSpec(
        audio=AudioFormat(),
        architecture=Architecture(**PRESETS["tiny"]["architecture"] | sizes),
        front_end=front_end or FrontEnd.default("en-us"),
        embedding_rows=256,
        speakers=speakers,
    )
    torch.manual_seed(0)
    model = Vits(spec, TRAINING_PARTS).eval()
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return model


def quiet_speech(model, text="Good morning, everyone.", speaker=0):
    front_end = model.spec.front_end
    return model.speak(front_end.encode(front_end.utterance(text)), speaker, NO_NOISE).waveform[0]
