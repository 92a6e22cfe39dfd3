"""The inputs that both sides of a row share."""

from pathlib import Path

import torch

SEARCHES, SHAPE = 50, (32, 200, 800)
SEARCHED_SECONDS = SEARCHES * SHAPE[0] * SHAPE[2] * 256 / 22050


def scores():
    """[clips, tokens, frames]"""
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))


def speak(path, watch):
    """With the noise off, so that both files say the same."""
    from piper import PiperVoice, SynthesisConfig

    voice, quiet = PiperVoice.load(path), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    sentences = (Path(__file__).parents[1] / "unseen_sentences.txt").read_text().splitlines()
    list(voice.synthesize("To begin.", quiet))
    watch.start()
    chunks = [chunk for sentence in sentences for chunk in voice.synthesize(sentence, quiet)]
    watch.stop(sum(len(chunk.audio_float_array) for chunk in chunks) / voice.config.sample_rate)
