"""The `config.json` of coqui-tts, in both directions."""

from collections.abc import Mapping
from typing import Any

from tenuto.errors import InputError
from tenuto.models.xtts.spec import (
    HOP_SIZE,
    INPUT_RATE,
    OUTPUT_RATE,
    SAMPLES_PER_CODE,
    SPEAKER_SIZE,
    Architecture,
    Sampling,
    VoiceSpec,
)
from tenuto.validation import validated

_SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "reference_seconds": "max_ref_len",
    "prompt_seconds": "gpt_cond_len",
    "prompt_chunk_seconds": "gpt_cond_chunk_len",
    "normalise_reference": "sound_norm_refs",
}


def _fixed_arguments(sizes: Architecture) -> dict[str, Any]:
    return {
        "input_sample_rate": INPUT_RATE,
        "output_sample_rate": OUTPUT_RATE,
        "output_hop_length": HOP_SIZE,
        "gpt_code_stride_len": SAMPLES_PER_CODE,
        "gpt_use_perceiver_resampler": True,
        "gpt_layers": sizes.layers,
        "gpt_n_model_channels": sizes.width,
        "gpt_num_audio_tokens": sizes.codebook_size + 2,
        "gpt_start_audio_token": sizes.codebook_size,
        "gpt_stop_audio_token": sizes.codebook_size + 1,
        "decoder_input_dim": sizes.width,
        "d_vector_dim": SPEAKER_SIZE,
    }


def coqui_config(spec: VoiceSpec) -> dict[str, Any]:
    sizes, vocabulary = spec.architecture, spec.vocabulary
    arguments = {
        "gpt_n_heads": sizes.heads,
        "gpt_max_text_tokens": sizes.text_positions - 2,
        "gpt_max_audio_tokens": sizes.code_positions - 3,
        "gpt_number_text_tokens": vocabulary.size,
        "gpt_start_text_token": vocabulary.start,
        "gpt_stop_text_token": vocabulary.stop,
    }
    return {
        "model": "xtts",
        "model_args": _fixed_arguments(sizes) | arguments,
        "audio": {"sample_rate": INPUT_RATE, "output_sample_rate": OUTPUT_RATE},
        "languages": sorted(vocabulary.languages, key=lambda tag: tag != spec.language),
        **{theirs: getattr(spec.sampling, ours) for ours, theirs in _SAMPLING_NAMES.items()},
    }


def check_arguments(arguments: Mapping[str, Any], sizes: Architecture, source: object) -> None:
    for key, needed in _fixed_arguments(sizes).items():
        if arguments.get(key, needed) != needed:
            raise InputError(
                f"{source}: model_args.{key} is {arguments[key]!r:.40}, but these weights need "
                f"{needed}. Use the config that belongs to them."
            )


def sampling_of(config: Mapping[str, Any], source: object) -> Sampling:
    given = {ours: config[theirs] for ours, theirs in _SAMPLING_NAMES.items() if theirs in config}
    return validated(Sampling, given, source)
