"""A good voice, spoiled in the ways that fine-tuning spoils one."""

import numpy as np
import torch

from tenuto import Speech, Voice


def with_source(samples, source):
    """The spectral envelope of `samples`, sounded by another excitation."""
    window = torch.hann_window(512)
    spectra = [
        torch.stft(torch.tensor(each).float(), 512, 128, window=window, return_complex=True)
        for each in (samples, source)
    ]
    power = torch.nn.functional.avg_pool1d(spectra[0].abs().square().T, 9, 1, 4).T
    made = torch.istft(spectra[1] * power.sqrt(), 512, 128, window=window).numpy()
    return made * samples.std() / made.std()


def whispered(samples):
    return with_source(samples, np.random.default_rng(0).normal(size=len(samples)))


def buzzing(samples):
    return with_source(samples, np.arange(len(samples)) % 256 == 0)


def without_every_fourth_word(text):
    return " ".join(word for at, word in enumerate(text.split()) if at % 4 != 3)


class Spoiled(Voice):
    speakers, language = (), "en-us"

    def __init__(self, voice, *, text=str, sound=np.asarray):
        self._voice, self._text, self._sound = voice, text, sound

    def _speak(self, request):
        speech = self._voice.say(self._text(request.text), seed=request.seed)
        yield Speech(self._sound(speech.samples), speech.sample_rate)

    def write(self, format, folder, name):
        raise AssertionError("A spoiled voice is only listened to.")
