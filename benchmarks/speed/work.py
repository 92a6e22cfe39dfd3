"""The inputs that both sides of a row share."""

from pathlib import Path

import torch

from benchmarks.speed.stopwatch import seconds_of

SEARCHES, SHAPE = 50, (32, 200, 800)
SEARCHED_SECONDS = SEARCHES * SHAPE[0] * SHAPE[2] * 256 / 22050
# Of StyleTTS 2: every crop, and where in its range each random choice falls on both sides.
CROP_FRAMES, CHOICES = 100, 0.3
GPT_BATCH, GPT_EPOCHS = 2, 2


def scores():
    """[clips, tokens, frames]"""
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))


class AfterTheFirstStep:
    """Times the GPT's steps but the first, which also makes the optimizer's state."""

    def __init__(self, clips, watch):
        self._watch, self._done = watch, 0
        batches = len(list(clips.glob("wavs/*.wav"))) // GPT_BATCH
        self._steps, self._seconds_a_step = GPT_EPOCHS * batches, seconds_of(clips) / batches

    def note_one(self):
        self._done += 1
        if self._done == 1:
            self._watch.start()
        if self._done == self._steps:
            self._watch.stop((self._steps - 1) * self._seconds_a_step)


def speak(path, watch):
    """With the noise off, so that both files say the same."""
    from piper import PiperVoice, SynthesisConfig

    voice, quiet = PiperVoice.load(path), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    sentences = (Path(__file__).parents[1] / "unseen_sentences.txt").read_text().splitlines()
    list(voice.synthesize("To begin.", quiet))
    watch.start()
    chunks = [chunk for sentence in sentences for chunk in voice.synthesize(sentence, quiet)]
    watch.stop(sum(len(chunk.audio_float_array) for chunk in chunks) / voice.config.sample_rate)
