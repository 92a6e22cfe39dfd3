"""The optimizers, and the change in them when the second stage begins."""

from functools import partial
from typing import Any

import torch

from tenuto.engine import Optimizer
from tenuto.models.styletts2.settings import StyleTts2Settings

PARTS_OF = {
    "acoustic": ["decoder", "style_encoder"],
    "text_encoder": ["text_encoder"],
    "aligner": ["aligner"],
    "pitch_extractor": ["pitch_extractor"],
    "bert": ["bert"],
    "predictor": ["bert_projection", "predictor"],
    "prosody_encoder": ["prosody_encoder"],
    "diffusion": ["diffusion"],
    "discriminator": ["period_discriminator", "spectrogram_discriminator"],
    "slm_discriminator": ["slm_discriminator"],
}

# What the reference really trains with. It declares a first beta of 0, which its unused
# scheduler overwrites.
_USUAL = {"betas": (0.85, 0.99), "eps": 1e-9, "weight_decay": 1e-4}
_BERT = {"betas": (0.9, 0.99), "weight_decay": 0.01}
_ACOUSTIC_BETAS_LATER = (0.0, 0.99)


class Optimizers:
    def __init__(self, settings: StyleTts2Settings) -> None:
        self._settings = settings
        self._built: dict[str, torch.optim.Optimizer] = {}

    def spec(self, name: str) -> Optimizer:
        factors = {"bert": self._settings.bert_rate} if name == "bert" else {}
        return Optimizer(PARTS_OF[name], partial(self._build, name), rate_factors=factors)

    def _build(self, name: str, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        options: dict[str, Any] = _USUAL | (_BERT if name == "bert" else {})
        built = torch.optim.AdamW(groups, self._settings.learning_rate, fused=True, **options)
        self._built[name] = built
        return built

    def begin_second_stage(self) -> None:
        """Moments start afresh, as they do in the reference's separate script."""
        for name, optimizer in self._built.items():
            optimizer.state.clear()
            for group in optimizer.param_groups if name == "acoustic" else ():
                group["lr"] *= self._settings.acoustic_rate
                group["betas"] = _ACOUSTIC_BETAS_LATER
