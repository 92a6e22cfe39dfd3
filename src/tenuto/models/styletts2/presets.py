"""The defaults of a run: from its preset, or from its base."""

from tenuto.models.planning import Layer, preset_named
from tenuto.models.settings import overlaid
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.speech_model import BUILT_IN, BUILT_IN_FEATURES

DEFAULT_PRESET = "ljspeech"

_TINY_SIZES = {
    "hidden_channels": 32,
    "layers": 1,
    "style_channels": 8,
    "style_encoder_channels": 4,
    "dropout": 0.0,
    "bert_embedding_channels": 16,
    "bert_channels": 32,
    "bert_feed_forward_channels": 64,
    "bert_heads": 1,
    "bert_layers": 1,
    "decoder_channels": 48,
    "decoder_text_channels": 16,
    "vocoder_channels": 48,
    "upsample_rates": (5, 4),
    "upsample_kernels": (11, 8),
    "residual_kernels": (3,),
    "residual_dilations": ((1,),),
    "istft_size": 60,
    "istft_hop": 15,
    "diffusion_layers": 1,
    "diffusion_heads": 1,
    "diffusion_head_channels": 16,
    "aligner_channels": 32,
    "aligner_layers": 1,
    "aligner_embedding_channels": 16,
    "pitch_channels": 2,
    "periods": (2, 3),
    "period_channels": 32,
    "spectrogram_channels": 1,
    "slm_features": BUILT_IN_FEATURES,
    "slm_channels": 8,
}
_PRESETS: dict[str, Layer] = {
    "tiny": {
        "architecture": _TINY_SIZES,
        "quality": {"share": 0},
        "batch_size": 2,
        "learning_rate": 3e-3,
        "bert_rate": 1.0,
        "acoustic_rate": 0.3,
        "crop_frames": 80,
        "epochs_1st": 12,
        "tma_epoch": 9,
        "epochs_2nd": 18,
        "diff_epoch": 9,
        "joint_epoch": 14,
        "slm": {
            "model": BUILT_IN,
            "shortest_crop": 20,
            "longest_crop": 60,
            "discriminator_every": 2,
        },
    },
    "ljspeech": {},
    "libritts": {
        "architecture": {
            "multispeaker": True,
            "vocoder": "hifigan",
            "upsample_rates": (10, 5, 3, 2),
            "upsample_kernels": (20, 10, 6, 4),
        },
        "crop_frames": 300,
        "epochs_1st": 50,
        "tma_epoch": 5,
        "epochs_2nd": 30,
        "diff_epoch": 10,
        "joint_epoch": 15,
        "slm": {"discriminator_every": 20},
    },
}
_FINE_TUNING = {
    "batch_size": 8,
    "acoustic_rate": 1.0,
    "epochs_2nd": 50,
    "diff_epoch": 10,
    "joint_epoch": 30,
}


def defaults_from_preset(name: str) -> Layer:
    return preset_named(name, _PRESETS, "StyleTTS 2")


def defaults_from_base(base: StyleTts2, preset: str | None = None) -> Layer:
    """The base fixes the sizes. A `preset` then chooses only the way to train."""
    spec, sizes = base.spec, base.spec.architecture
    fine_tunes = "prosody" in spec.learned
    if preset:
        training = defaults_from_preset(preset)
    elif sizes.hidden_channels <= 2 * _PRESETS["tiny"]["architecture"]["hidden_channels"]:
        training = _PRESETS["tiny"]
    elif fine_tunes:
        training = _FINE_TUNING
    else:
        training = _PRESETS["libritts" if sizes.multispeaker else "ljspeech"]
    own = {
        "recipe": "fine_tune" if fine_tunes else "two_stage",
        "language": spec.language,
        "architecture": sizes.model_dump(),
        "slm": {"model": spec.speech_model},
        "diffusion": {"sigma_data": float(base.diffusion.sigma_data)},
    }
    return overlaid(training, own)
