"""What each key of a Coqui VITS config stands for. A dot reaches into a section."""

import math
from typing import Any

from tenuto.models.vits.convert.coqui_import import ALL_SIZE_FIELDS, AUDIO_FIELDS, SAMPLING_FIELDS
from tenuto.models.vits.training.presets import PRESETS


def _in(section: str, names: str) -> str:
    return "".join(f" {section}.{name}" for name in names.split())


_RECIPE = PRESETS["ljspeech"]

# Our settings where a config is silent. They also outrank the recipe of a fine-tune.
DEFAULTS: dict[str, Any] = {
    **{name: value for name, value in _RECIPE.items() if name != "architecture"},
    **{f"architecture.{name}": value for name, value in _RECIPE["architecture"].items()},
    "model": "vits",
    "recipe": "full",
    "schedule": "constant",
    "batch_size": 32,
    "betas": (0.8, 0.99),
    "evaluate_every": "epoch",
    "sampling.duration_noise": 1.0,
}
TORCHS_ADAMW = {"betas": (0.9, 0.999), "epsilon": 1e-8}

SETTINGS = {
    **{f"audio.{theirs}": f"audio.{ours}" for ours, theirs in AUDIO_FIELDS.items()},
    **{f"model_args.{theirs}": f"architecture.{ours}" for ours, theirs in ALL_SIZE_FIELDS.items()},
    **{f"model_args.{theirs}": f"sampling.{ours}" for ours, theirs in SAMPLING_FIELDS.items()},
    "model_args.spec_segment_size": "segment_frames",
    "epochs": "epochs",
    "batch_size": "batch_size",
    "training_seed": "seed",
    "print_step": "log_every",
    "save_step": "checkpoint_every",
    "save_n_checkpoints": "keep_checkpoints",
    "run_eval_steps": "evaluate_every",
    "optimizer_params.betas": "betas",
    "optimizer_params.eps": "epsilon",
    "optimizer_params.weight_decay": "weight_decay",
    "mel_loss_alpha": "losses.mel",
    "kl_loss_alpha": "losses.kl",
    "dur_loss_alpha": "losses.duration",
    "gen_loss_alpha": "losses.adversarial",
    "feat_loss_alpha": "losses.features",
}

TEXT = (
    "use_phonemes",
    "phonemizer",
    "phoneme_language",
    "languages",
    "text_cleaner",
    "characters",
    "add_blank",
    "enable_eos_bos_chars",
)

_OFF = (
    "use_d_vector_file use_language_embedding use_weighted_sampler use_speaker_weighted_sampler "
    "use_language_weighted_sampler use_length_weighted_sampler"
) + _in(
    "model_args",
    "use_d_vector_file use_language_embedding use_speaker_encoder_as_loss encoder_sample_rate "
    "use_spectral_norm_disriminator freeze_encoder freeze_DP freeze_PE freeze_flow_decoder "
    "freeze_waveform_decoder reinit_DP reinit_text_encoder",
)
# The values that Tenuto's VITS can follow. Any other is refused.
FIXED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_OFF.split(), (False,)),
    "model": ("vits",),
    "optimizer": ("AdamW",),
    "disc_loss_alpha": (1,),
    "min_audio_len": (0, 1),
    "min_text_len": (0, 1),
    "max_text_len": (math.inf,),
    "model_args.use_sdp": (True,),
    "model_args.detach_dp_input": (True,),
}

# What takes their place, then the keys. The log names those that a config sets.
REPLACED = {
    "DATA": "datasets speakers num_speakers speakers_file use_speaker_embedding"
    + _in("model_args", "num_speakers speakers_file use_speaker_embedding"),
    "--from": "restore_path",
    "--out": "output_path run_name run_description project_name github_branch",
    "--devices": "distributed_backend distributed_url",
    "Tenuto's loader": "num_loader_workers num_eval_loader_workers precompute_num_workers "
    "batch_group_size shuffle drop_last start_by_longest compute_input_seq_cache "
    "phoneme_cache_path",
    "Tenuto's validation, whose best is the lowest mel loss": "run_eval eval_batch_size "
    "eval_split_size eval_split_max_size target_loss test_sentences test_sentences_file "
    "test_delay_epochs print_eval model_args.max_inference_len",
    "the run folder": "dashboard_logger logger_uri wandb_entity plot_step log_model_step "
    "model_param_stats save_checkpoints save_on_interrupt save_all_best save_best_after",
    "torch's defaults": "allow_tf32 cudnn_enable cudnn_deterministic cudnn_benchmark "
    "use_grad_scaler",
}

# They follow from other keys, belong to a refused one, or do nothing in Coqui's VITS either.
UNUSED = frozenset(
    (
        "lr lr_scheduler lr_scheduler_params use_noise_augment loss_masking compute_f0 r "
        "compute_energy compute_linear_spec return_wav _supports_cloning d_vector_file "
        "d_vector_dim language_ids_file speaker_embedding_channels speaker_encoder_loss_alpha "
        "speaker_weighted_sampler_alpha language_weighted_sampler_alpha "
        "length_weighted_sampler_alpha weighted_sampler_attrs weighted_sampler_multipliers"
        + _in(
            "model_args",
            "num_chars out_channels noise_scale noise_scale_dp init_discriminator d_vector_file "
            "d_vector_dim embedded_language_dim num_languages language_ids_file interpolate_z "
            "speaker_encoder_config_path speaker_encoder_model_path",
        )
        + _in(
            "audio",
            "frame_shift_ms frame_length_ms stft_pad_mode resample preemphasis ref_level_db "
            "do_sound_norm log_func do_trim_silence trim_db do_rms_norm db_level power "
            "griffin_lim_iters spec_gain do_amp_to_db_linear do_amp_to_db_mel pitch_fmax "
            "pitch_fmin signal_norm min_level_db symmetric_norm max_norm clip_norm stats_path",
        )
    ).split()
)
