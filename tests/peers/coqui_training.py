"""A script for Coqui's trainer, which runs under Coqui's own or under `tenuto coqui`.

It trains each of coqui-tts's `$MODELS`, at a small size, on `$DATA` in `$OUT/MODEL`.
"""

import os
import string
from pathlib import Path

import soundfile
import torch
import torchaudio
from tokenizers import Tokenizer, models, pre_tokenizers
from trainer import Trainer, TrainerArgs
from TTS.config.shared_configs import BaseDatasetConfig
from TTS.tts.configs.glow_tts_config import GlowTTSConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.datasets import load_tts_samples
from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTArgs, GPTTrainer, GPTTrainerConfig
from TTS.tts.models.glow_tts import GlowTTS
from TTS.tts.models.vits import Vits, VitsArgs
from TTS.vocoder.configs import HifiganConfig
from TTS.vocoder.models.gan import GAN

if os.environ.get("BY_IMPORT"):
    from tenuto.compat.coqui import Trainer, TrainerArgs

DATA, OUT = (Path(os.environ[name]) for name in ("DATA", "OUT"))
COMMON = {
    "epochs": 1,
    "batch_size": 2,
    "eval_batch_size": 2,
    "print_step": 5,
    "save_step": 6,
    "datasets": [BaseDatasetConfig("ljspeech", "lj", str(DATA), "metadata.csv", language="en")],
}


def read_with_soundfile(path):
    """torchaudio's own decoder does not load beside the CPU build of torch."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T), rate


torchaudio.load = read_with_soundfile


def shortest_clips(config, count):
    """`count` to train on, and two to evaluate."""
    samples = load_tts_samples(config, eval_split=False)[0]
    samples.sort(key=lambda sample: Path(sample["audio_file"]).stat().st_size)
    return samples[2 : count + 2], samples[:2]


def vits(folder):
    sizes = VitsArgs(
        hidden_channels=16,
        hidden_channels_ffn_text_encoder=32,
        num_layers_text_encoder=1,
        num_layers_posterior_encoder=2,
        num_layers_flow=1,
        upsample_initial_channel_decoder=32,
        resblock_kernel_sizes_decoder=[3],
        resblock_dilation_sizes_decoder=[[1, 3, 5]],
        periods_multi_period_discriminator=[],
        spec_segment_size=8,
    )
    config = VitsConfig(
        **COMMON, model_args=sizes, text_cleaner="english_cleaners", test_sentences=[["Hello."]]
    )
    return Vits(config), *shortest_clips(config, 20)


def glow(folder):
    """Its first two batches only set its normalisation, and ten updates follow."""
    config = GlowTTSConfig(
        **COMMON,
        hidden_channels_enc=16,
        hidden_channels_dec=16,
        hidden_channels_dp=16,
        num_flow_blocks_dec=2,
        num_block_layers=2,
        data_dep_init_steps=2,
        text_cleaner="english_cleaners",
        lr=0.01,
        lr_scheduler_params={"warmup_steps": 4},
        scheduler_after_epoch=False,
        test_delay_epochs=1,
    )
    config.encoder_params |= {"num_layers": 1, "hidden_channels_ffn": 32}
    return GlowTTS(config), *shortest_clips(config, 24)


def hifigan(folder):
    common = {name: value for name, value in COMMON.items() if name != "datasets"}
    config = HifiganConfig(**common, seq_len=2048, use_cache=False)
    config.generator_model_params["upsample_initial_channel"] = 32
    model = GAN(config)
    # The config has no size for these.
    del model.model_d.mpd.discriminators[1:], model.model_d.msd.discriminators[1:]
    paths = sorted(map(str, DATA.glob("wavs/*.wav")))
    return model, paths[2:10], paths[:2]


def xtts(folder):
    marks = ["[STOP]", "[UNK]", "[SPACE]", "[START]", "[en]"]
    vocabulary = {symbol: row for row, symbol in enumerate(marks + list(string.printable[:94]))}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(marks)
    tokenizer.save(str(folder / "vocab.json"))
    torch.save(torch.ones(80), folder / "mel_stats.bin")
    # The class loads this without asking for any tensor, and so keeps a random DVAE.
    torch.save({}, folder / "dvae.bin")
    sizes = GPTArgs(
        tokenizer_file=str(folder / "vocab.json"),
        mel_norm_file=str(folder / "mel_stats.bin"),
        dvae_checkpoint=str(folder / "dvae.bin"),
        gpt_layers=1,
        gpt_n_model_channels=32,
        gpt_n_heads=2,
        gpt_num_audio_tokens=34,
        gpt_start_audio_token=32,
        gpt_stop_audio_token=33,
        gpt_use_perceiver_resampler=True,
        min_conditioning_length=11025,
        max_conditioning_length=22050,
    )
    config = GPTTrainerConfig(
        **COMMON | {"epochs": 2},
        model_args=sizes,
        optimizer="AdamW",
        optimizer_params={"betas": [0.9, 0.96], "weight_decay": 0.01},
        optimizer_wd_only_on_weights=True,
        lr=1e-3,
        lr_scheduler="MultiStepLR",
        lr_scheduler_params={"milestones": [100]},
    )
    return GPTTrainer(config), *shortest_clips(config, 8)


def train(name):
    folder = OUT / name
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model, training, held_out = globals()[name](folder)
    trained = dict((model.xtts.gpt.gpt if name == "xtts" else model).named_parameters())
    first = {key: weight.detach().clone() for key, weight in trained.items()}
    arguments = TrainerArgs()
    if name == "xtts":
        arguments = TrainerArgs(restore_path=None, start_with_eval=True, grad_accum_steps=2)
    trainer = Trainer(
        arguments, model.config, folder, model=model, train_samples=training, eval_samples=held_out
    )
    trainer.fit()
    last = {key: weight.detach() for key, weight in trained.items()}
    result = {
        "trainer": type(trainer).__module__,
        "run": str(trainer.output_path),
        "steps": trainer.total_steps_done,
        "train": {key: float(mean) for key, mean in trainer.keep_avg_train.items()},
        "eval": {key: float(mean) for key, mean in trainer.keep_avg_eval.items()},
        "first": first,
        "last": last,
    }
    torch.save(result, folder / f"result-{os.environ.get('RANK', 0)}.bin")


if __name__ == "__main__":
    for name in os.environ["MODELS"].split():
        train(name)
