"""A voice whose speech is known beforehand, and a decoder for what becomes of it."""

import io

import av
import numpy as np

from tenuto.errors import InputError, NothingToSpeakError
from tenuto.models.interface import ReadingVoice, Speech
from tenuto.text.splitting import sentences_of
from tests.support import hum

RATE = 22050


class HummingVoice(ReadingVoice):
    """A second for each sentence, softer if it says so. `spoken` notes each, with its speaker."""

    language, speakers = "en-us", ("Ana", "Bo")

    def __init__(self):
        self.spoken, self.before_each = [], lambda sentence: None

    def _reader(self, request):
        def speak(sentences):
            for sentence in map(str.strip, sentences):
                self.before_each(sentence)
                self.spoken.append(f"{request.speaker}: " * bool(request.speaker) + sentence)
                gain = np.nan if "NaN" in sentence else 0.4 if "soft" in sentence else 1
                yield Speech((hum(1) * gain).astype(np.float32), RATE)

        def read(text, seed):
            if "ж" in text:
                raise InputError("No symbol for ж.")
            if not any(map(str.isalnum, text)):
                raise NothingToSpeakError
            return speak(sentences_of(text))

        return read


def decoded(content):
    """The samples and their rate, by FFmpeg."""
    with av.open(io.BytesIO(content)) as container:
        mono = av.AudioResampler("flt", "mono")
        frames = [each for frame in container.decode() for each in mono.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def pitch_of(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
