"""Default settings: a preset from scratch, or a recipe that suits the base, device and budget."""

from collections.abc import Mapping
from typing import Any

from tenuto.errors import InputError
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.settings import TextSettings, VitsSettings

Layer = dict[str, Any]

DEFAULT_PRESET = "medium"

_HIFIGAN_V1 = {
    "decoder_channels": 512,
    "upsample_rates": (8, 8, 2, 2),
    "upsample_kernels": (16, 16, 4, 4),
    "residual_kernels": (3, 7, 11),
    "residual_dilations": ((1, 3, 5),) * 3,
    "residual_pairs": True,
}

PRESETS: dict[str, Layer] = {
    "tiny": {
        "steps": 1000,
        "quality": {"share": 0},
        "batch_size": 4,
        "learning_rate": 2e-3,
        "segment_frames": 24,
        "checkpoint_every": 250,
        "evaluate_every": 250,
        "architecture": {
            "hidden_channels": 32,
            "latent_channels": 32,
            "speaker_channels": 16,
            "text_layers": 2,
            "text_feed_forward_channels": 64,
            "duration_channels": 16,
            "flow_layers": 1,
            "decoder_channels": 64,
            "residual_kernels": (3,),
            "residual_dilations": ((1, 3),),
            "posterior_input": "mel",
            "posterior_layers": 2,
            "discriminator_channels": 32,
            "discriminator_periods": (2, 3),
        },
    },
    "x-low": {
        "steps": 500_000,
        "audio": {"sample_rate": 16000},
        "architecture": {
            "hidden_channels": 96,
            "latent_channels": 96,
            "text_feed_forward_channels": 384,
            "duration_channels": 96,
        },
    },
    "medium": {"steps": 500_000},
    "high": {"steps": 500_000, "architecture": _HIFIGAN_V1},
    "ljspeech": {
        "epochs": 1000,
        "order": "alternating",
        "discriminator_rate": 1.0,
        "discriminator_betas": (0.8, 0.99),
        "discriminator_epoch_decay": 0.999875,
        "clip_norm": 1000.0,
        "architecture": _HIFIGAN_V1 | {"speaker_channels": 256},
    },
}

_FINE_TUNING: Layer = {
    "learning_rate": 1e-4,
    "schedule": "ramp",
    "epoch_decay": 1.0,
    "discriminator_epoch_decay": 1.0,
    "clip_norm": 1000.0,
}
_RECIPES: dict[str, Layer] = {
    "light": {
        "minutes": 30,
        "batch_size": 6,
        "segment_frames": 24,
        "learning_rate": 2e-4,
        # A short run's ramp peaks within a few steps, and that jolt leaves the voice hoarse.
        "rise_steps": 100,
        "posterior_rate": 2.0,
        "discriminator_rate": 3.0,
        "discriminator_betas": (0.8, 0.99),
        "log_every": 25,
        "checkpoint_every": 250,
        "evaluate_every": 250,
    },
    "full": {"steps": 20_000, "batch_size": 16, "discriminator_rate": 2.0},
}
_NEW_POSTERIOR = {
    "posterior_input": "mel",
    "posterior_layers": 6,
    "posterior_kernel": 5,
    "posterior_dilation_growth": 1,
}
_DISCRIMINATORS: dict[str, Layer] = {
    "light": {"discriminator_kind": "spectrogram", "discriminator_channels": 16},
    "full": {"discriminator_kind": "waveform", "discriminator_channels": 1024},
}
# A short run leaves the flow rough far from the prior's means, and speech drawn there is slurred.
_MOST_NOISE_AFTER_LIGHT = 0.4
# Below these the full discriminator cannot learn enough to help, even on a GPU.
_FULL_RECIPE_NEEDS = {"steps": 2000, "minutes": 15}


def scratch_defaults(asked: VitsSettings) -> Layer:
    preset = asked.preset or DEFAULT_PRESET
    if preset not in PRESETS:
        raise InputError(f"preset: VITS has no {preset!r}. Choose from: {', '.join(PRESETS)}.")
    if asked.recipe == "light" or not asked.train_text:
        raise InputError("recipe=light and train_text=false need a trained base. Give --from.")
    return {"preset": preset, **PRESETS[preset]}


def fine_tuning_defaults(base: Vits, asked: VitsSettings, on_gpu: bool) -> Layer:
    if asked.preset is not None:
        raise InputError("preset: the base decides the model's sizes. Leave out --preset.")
    recipe = asked.recipe
    if "recipe" not in asked.model_fields_set:
        budget: Mapping[str, Any] = asked.model_dump()
        short = any((budget[key] or need) < need for key, need in _FULL_RECIPE_NEEDS.items())
        recipe = "full" if on_gpu and not short else "light"
    spec = base.spec
    architecture = spec.architecture.model_dump()
    if "posterior" not in base.training_parts:
        architecture |= _NEW_POSTERIOR
    wanted = _DISCRIMINATORS[recipe]
    kind = "discriminator_kind"
    if "discriminator" not in base.training_parts or architecture[kind] != wanted[kind]:
        architecture |= wanted
    sampling = spec.sampling.model_dump()
    if recipe == "light" and asked.steps != 0:
        sampling["noise"] = min(sampling["noise"], _MOST_NOISE_AFTER_LIGHT)
    return {
        "recipe": recipe,
        "language": spec.front_end.language,
        "audio": spec.audio.model_dump(),
        "architecture": architecture,
        "text": TextSettings.of(spec.front_end).model_dump(),
        "sampling": sampling,
        **_FINE_TUNING,
        **_RECIPES[recipe],
    }
