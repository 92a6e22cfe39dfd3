"""Small StyleTTS 2 models and runs."""

import torch

import tenuto
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.speech_model import BUILT_IN
from tenuto.models.styletts2.presets import defaults_from_preset
from tenuto.models.styletts2.spec import VoiceSpec
from tests.peers.noise import stir
from tests.support import QUICK

TINY_SIZES = defaults_from_preset("tiny")["architecture"]
HIFIGAN = {"vocoder": "hifigan", "upsample_rates": (20, 15), "upsample_kernels": (40, 30)}
PHASES = {"generator", "discriminator", "slm_generator", "slm_discriminator"}
FAST = QUICK | {"evaluate_first": False, "data.validation_clips": 1}


def small_model(**sizes):
    torch.manual_seed(0)
    spec = VoiceSpec(architecture=Architecture(**TINY_SIZES | sizes), speech_model=BUILT_IN)
    return stir(StyleTts2(spec))


def train(data, run, steps, settings=None, **options):
    start = {} if "base" in options else {"model": "styletts2", "preset": "tiny"}
    return tenuto.train(
        data, run, steps=steps, settings=FAST | (settings or {}), **start, **options
    )


def changed_parts(before, after):
    return {name.partition(".")[0] for name in after if not torch.equal(before[name], after[name])}
