"""Default settings: a preset from scratch, or those of a fine-tune."""

from tenuto.models.planning import Layer, preset_named, refuse_a_preset
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import Sampling
from tenuto.models.xtts.training.settings import STAGES

DEFAULT_PRESET = "v2"

PRESETS: dict[str, Layer] = {
    "tiny": {
        "steps": 1000,
        "quality": {"share": 0},
        "batch_size": 4,
        "learning_rate": 3e-3,
        "rates": {"decoder": 0.6, "discriminator": 0.3},
        "shares": {"dvae": 2.0, "gpt": 2.0, "decoder": 1.0},
        "checkpoint_every": 250,
        "evaluate_every": 250,
        "new_tokens": 100,
        "segment_frames": 16,
        # A few clips would otherwise be told apart by their prompts, and not by their texts.
        "prompts": {"shortest_seconds": 0.5, "longest_seconds": 1.0, "other_clips": 0.75},
        "architecture": {
            "layers": 2,
            "width": 64,
            "heads": 2,
            "dropout": 0.0,
            "codebook_size": 128,
            "code_channels": 16,
            "dvae_channels": 32,
            "decoder_channels": 64,
            "speaker_channels": 8,
            "discriminator_channels": 32,
            "discriminator_periods": (2, 3),
        },
    },
    "v2": {
        "steps": 1_000_000,
        "batch_size": 16,
        "learning_rate": 1e-4,
        "rates": {"dvae": 3.0, "decoder": 2.0, "discriminator": 2.0},
        "new_tokens": 6000,
    },
}
# A small codebook repeats its codes, and `tiny` trains on prompts of a second.
SAMPLING = {"tiny": Sampling(repetition_penalty=1, prompt_chunk_seconds=1), "v2": Sampling()}

_FINE_TUNING: Layer = {
    "stages": ("gpt", "decoder"),
    "epochs": 20,
    "batch_size": 8,
    "learning_rate": 5e-6,
    "rates": {"lora": 20.0, "decoder": 4.0, "discriminator": 40.0},
    "checkpoint_every": 500,
    "evaluate_every": 250,
}
# A new discriminator's first scores are noise, which a trained decoder should not follow.
_NEW_DISCRIMINATOR_STEPS = 500


def scratch_defaults(preset: str | None) -> Layer:
    own = preset_named(preset or DEFAULT_PRESET, PRESETS, "XTTS")
    return {"stages": STAGES, "show_text_stop": True, **own}


def fine_tuning_defaults(base: Xtts, preset: str | None) -> Layer:
    refuse_a_preset(preset)
    return {
        "language": base.spec.language,
        "architecture": base.spec.architecture.model_dump(),
        "show_text_stop": base.spec.trained_with_text_stop,
        "adversarial_ramp_steps": 0 if base.discriminator else _NEW_DISCRIMINATOR_STEPS,
        **_FINE_TUNING,
    }
