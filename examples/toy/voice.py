"""What `say` and `evaluate` use."""

import torch

from tenuto.errors import InputError
from tenuto.models.interface import Speech, Voice

from .network import FFT, HOP, RATE, Network, Spec, letters_of, sound_of


class ToyVoice(Voice):
    speakers = ()

    def __init__(self, network, spec):
        self.network, self.spec = network, spec

    @property
    def language(self):
        return self.spec.language

    def _speak(self, request):
        if request.speaker or request.reference or request.language or request.settings:
            raise InputError("A toy voice takes a text and a seed. Leave out the rest.")
        if not request.text.strip():
            raise InputError("The text has nothing to speak. Give at least one word.")
        letters = torch.tensor(letters_of(request.text), device=self.network.bins.bias.device)
        frames = max(round(len(letters) * self.spec.frames_a_letter), FFT // HOP)
        log_magnitudes = self.network(letters, frames).detach().cpu()
        yield Speech(sound_of(log_magnitudes, request.seed).numpy(), RATE)


def open_checkpoint(checkpoint):
    parts = torch.nn.ModuleDict({"network": Network()})
    parts.load_state_dict(checkpoint.weights())
    return ToyVoice(parts["network"], Spec(**checkpoint.metadata["voice"]))
