"""The keys of the reference's config.yml, and the settings that they stand for."""

from tenuto.models.styletts2.architecture import MEL_BINS, MEL_HOP, SAMPLE_RATE

_MODEL = {
    "multispeaker": "multispeaker",
    "dim_in": "style_encoder_channels",
    "hidden_dim": "hidden_channels",
    "n_layer": "layers",
    "n_token": "symbol_rows",
    "max_dur": "longest_duration",
    "style_dim": "style_channels",
    "dropout": "dropout",
    "decoder.type": "vocoder",
    "decoder.resblock_kernel_sizes": "residual_kernels",
    "decoder.resblock_dilation_sizes": "residual_dilations",
    "decoder.upsample_rates": "upsample_rates",
    "decoder.upsample_kernel_sizes": "upsample_kernels",
    "decoder.upsample_initial_channel": "vocoder_channels",
    "decoder.gen_istft_n_fft": "istft_size",
    "decoder.gen_istft_hop_size": "istft_hop",
    "slm.initial_channel": "slm_channels",
    "diffusion.transformer.num_layers": "diffusion_layers",
    "diffusion.transformer.num_heads": "diffusion_heads",
    "diffusion.transformer.head_features": "diffusion_head_channels",
    "diffusion.transformer.multiplier": "diffusion_widening",
}
SIZES = {f"model_params.{theirs}": ours for theirs, ours in _MODEL.items()}

# The `model_params` of PL-BERT's own config.yml, and Kokoro's `plbert`.
BERT_SIZES = {
    "vocab_size": "symbol_rows",
    "embedding_size": "bert_embedding_channels",
    "hidden_size": "bert_channels",
    "num_attention_heads": "bert_heads",
    "intermediate_size": "bert_feed_forward_channels",
    "max_position_embeddings": "bert_positions",
    "num_hidden_layers": "bert_layers",
}

_LOSSES = {"mel": "mel", "gen": "adversarial", "slm": "slm", "mono": "monotonic", "F0": "f0"}
_LOSSES |= {"s2s": "transcript", "norm": "energy", "dur": "duration", "ce": "duration_logits"}
_LOSSES |= {"sty": "style", "diff": "diffusion"}

SETTINGS = {
    **{theirs: f"architecture.{ours}" for theirs, ours in SIZES.items()},
    **{f"loss_params.lambda_{theirs}": f"losses.{ours}" for theirs, ours in _LOSSES.items()},
    "save_freq": "checkpoint_epochs",
    "log_interval": "log_every",
    "device": "device",
    "batch_size": "batch_size",
    "max_len": "crop_frames",
    "epochs_1st": "epochs_1st",
    "epochs_2nd": "epochs_2nd",
    "epochs": "epochs_2nd",
    "pretrained_model": "base",
    "F0_path": "pretrained.pitch_extractor",
    "ASR_path": "pretrained.aligner",
    "PLBERT_dir": "pretrained.bert",
    "data_params.val_data": "data.validation",
    "data_params.root_path": "data.audio_root",
    "data_params.OOD_data": "slm.texts",
    "data_params.min_length": "slm.shortest_text",
    "model_params.slm.model": "slm.model",
    "model_params.slm.sr": "slm.sample_rate",
    "model_params.diffusion.embedding_mask_proba": "diffusion.text_dropout",
    "model_params.diffusion.dist.sigma_data": "diffusion.sigma_data",
    "model_params.diffusion.dist.estimate_sigma_data": "diffusion.estimate_sigma_data",
    "model_params.diffusion.dist.mean": "diffusion.log_sigma_mean",
    "model_params.diffusion.dist.std": "diffusion.log_sigma_std",
    "loss_params.TMA_epoch": "tma_epoch",
    "loss_params.diff_epoch": "diff_epoch",
    "loss_params.joint_epoch": "joint_epoch",
    "optimizer_params.lr": "learning_rate",
    "slmadv_params.min_len": "slm.shortest_crop",
    "slmadv_params.max_len": "slm.longest_crop",
    "slmadv_params.batch_percentage": "slm.batch_share",
    "slmadv_params.iter": "slm.discriminator_every",
    "slmadv_params.thresh": "slm.norm_limit",
    "slmadv_params.scale": "slm.gradient_scale",
    "slmadv_params.sig": "slm.sigma",
}

# Absolute there, and factors on `learning_rate` here.
RATES = {"optimizer_params.bert_lr": "bert_rate", "optimizer_params.ft_lr": "acoustic_rate"}

# The reference accepts other values for these, and then goes on with these.
FIXED = {
    "preprocess_params.sr": SAMPLE_RATE,
    "preprocess_params.spect_params.n_fft": 2048,
    "preprocess_params.spect_params.win_length": 1200,
    "preprocess_params.spect_params.hop_length": MEL_HOP,
    "model_params.n_mels": MEL_BINS,
}
