"""A tiny model with Kokoro's parts, and packs for it."""

import torch

from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.models.styletts2.spec import VoiceSpec
from tests.models.styletts2.models import TINY_SIZES
from tests.peers.noise import stir


def small_kokoro(parts=KOKORO_PARTS, **sizes):
    torch.manual_seed(0)
    spec = VoiceSpec(architecture=Architecture(**TINY_SIZES | sizes), spelling="kokoro")
    return stir(StyleTts2(spec, parts))


def pack(model, seed):
    shape = model.spec.most_symbols, 2 * model.spec.architecture.style_channels
    return 0.2 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))
