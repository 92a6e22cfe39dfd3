"""Default settings: a preset from scratch, or a method of fine-tuning for the base."""

from tenuto.errors import InputError
from tenuto.models.planning import Layer, preset_named, refuse_a_preset
from tenuto.models.settings import overlaid
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.settings import TextSettings, VitsSettings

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
_METHODS: dict[str, Layer] = {
    "revoice": {
        "minutes": 15,
        "batch_size": 12,
        "learning_rate": 2e-3,
        "rise_steps": 40,
        "betas": (0.9, 0.98),
        "weight_decay": 0.1,
        "clip_norm": 1.0,
        "train_text": False,
        "log_every": 250,
    },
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
_REVOICER_CHANNELS = 192
# The base's noise on durations is its own speaker's, and slurs the rhythm learned on top of it.
_MOST_DURATION_NOISE_OF_A_REVOICER = 0.3
# Its steps are so small that a card would idle. Little speech lowers it again.
_REVOICING_BATCH_ON_A_GPU = 48


def scratch_defaults(asked: VitsSettings) -> Layer:
    if asked.recipe != "full" or not asked.train_text:
        what = "train_text=false" if asked.recipe == "full" else f"recipe={asked.recipe}"
        raise InputError(f"{what} needs a trained base. Give --from.")
    return preset_named(asked.preset or DEFAULT_PRESET, PRESETS, "VITS")


def fine_tuning_defaults(base: Vits, asked: VitsSettings, on_gpu: bool) -> Layer:
    refuse_a_preset(asked.preset)
    method, spec = asked.recipe if "recipe" in asked.model_fields_set else "revoice", base.spec
    defaults = {
        "recipe": method,
        "language": spec.front_end.language,
        "audio": spec.audio.model_dump(),
        "architecture": spec.architecture.model_dump(),
        "text": TextSettings.of(spec.front_end).model_dump(),
        "sampling": spec.sampling.model_dump(),
        **_FINE_TUNING,
        **_METHODS[method],
    }
    own = _for_revoicing(base, on_gpu) if method == "revoice" else _for_a_plain_vits(base, method)
    if asked.steps == 0:
        del own["sampling"]
    return overlaid(defaults, own)


def _for_revoicing(base: Vits, on_gpu: bool) -> Layer:
    channels = base.spec.architecture.revoicer_channels or _REVOICER_CHANNELS
    noise = min(base.spec.sampling.duration_noise, _MOST_DURATION_NOISE_OF_A_REVOICER)
    own = {"architecture": {"revoicer_channels": channels}, "sampling": {"duration_noise": noise}}
    return own | ({"batch_size": _REVOICING_BATCH_ON_A_GPU} if on_gpu else {})


def _for_a_plain_vits(base: Vits, method: str) -> Layer:
    if base.is_revoiced:
        raise InputError(
            f"recipe={method} trains a decoder, and this base speaks through a revoicer. "
            "Leave the recipe out, or start from the voice that the base began with."
        )
    sizes = {} if "posterior" in base.training_parts else dict(_NEW_POSTERIOR)
    wanted = _DISCRIMINATORS[method]
    is_same_kind = base.spec.architecture.discriminator_kind == wanted["discriminator_kind"]
    if "discriminator" not in base.training_parts or not is_same_kind:
        sizes |= wanted
    noise = min(base.spec.sampling.noise, _MOST_NOISE_AFTER_LIGHT)
    return {"architecture": sizes, "sampling": {"noise": noise} if method == "light" else {}}
