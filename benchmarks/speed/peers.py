"""The peer's side of each row, in the peers' environment. The arguments are those of `ours`."""

import sys
import types
from pathlib import Path

import soundfile
import torch
from monotonic_alignment_search import maximum_path

from benchmarks.speed import work
from benchmarks.speed.stopwatch import BATCH, Stopwatch, seconds_of


def read(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T), rate


def vits_ljspeech(data, scratch, watch):
    """The settings of Coqui's LJSpeech recipe, but for the batch and the number of loaders."""
    import torchaudio
    from trainer import Trainer, TrainerArgs
    from TTS.config.shared_configs import BaseDatasetConfig
    from TTS.tts.configs.vits_config import VitsConfig
    from TTS.tts.datasets import load_tts_samples
    from TTS.tts.models.vits import Vits

    # torchaudio's own decoder does not load beside the CPU build of torch.
    torchaudio.load = read
    config = VitsConfig(
        datasets=[BaseDatasetConfig("ljspeech", "lj", str(data), "metadata.csv", language="en")],
        batch_size=BATCH,
        batch_group_size=5,
        num_loader_workers=0,
        epochs=1,
        run_eval=False,
        use_phonemes=True,
        phonemizer="espeak",
        phoneme_language="en-us",
        phoneme_cache_path=str(scratch / "phonemes"),
        text_cleaner="english_cleaners",
    )
    samples = load_tts_samples(config, eval_split=False)[0]
    callbacks = {
        "on_train_epoch_start": lambda _: watch.start(),
        "on_train_epoch_end": lambda _: watch.stop(seconds_of(data)),
    }
    parts = {"model": Vits(config), "train_samples": samples, "callbacks": callbacks}
    Trainer(TrainerArgs(), config, scratch / "coqui", **parts).fit()


def vits_medium(data, scratch, watch):
    """Piper's own step under Lightning. Its spectrograms are made beforehand, as Piper does."""
    # The wheel lacks Piper's compiled search, so it gets the same algorithm's other build.
    search = types.ModuleType("piper.train.vits.monotonic_align")
    search.maximum_path = lambda *both: maximum_path(*(each.mT.contiguous() for each in both)).mT
    sys.modules[search.__name__] = search

    import lightning
    from piper.phoneme_ids import phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer
    from piper.train.vits.dataset import UtteranceCollate, UtteranceTensors
    from piper.train.vits.lightning import VitsModel
    from piper.train.vits.mel_processing import spectrogram_torch

    phonemizer, utterances = EspeakPhonemizer(), []
    for row in (data / "metadata.csv").read_text(encoding="utf-8").splitlines():
        name, *_, text = row.split("|")
        audio, rate = read(data / f"wavs/{name}.wav")
        ids = [i for each in phonemizer.phonemize("en-us", text) for i in phonemes_to_ids(each)]
        spectrogram = spectrogram_torch(audio, 1024, rate, 256, 1024, center=False)[0]
        utterances.append(UtteranceTensors(torch.tensor(ids), spectrogram, audio[0]))
    batches = torch.utils.data.DataLoader(
        utterances, BATCH, shuffle=True, collate_fn=UtteranceCollate(False, 8192)
    )
    timing = lightning.pytorch.callbacks.LambdaCallback(
        on_train_epoch_start=lambda *_: watch.start(),
        on_train_epoch_end=lambda *_: watch.stop(seconds_of(data)),
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=[timing], **quiet)
    trainer.fit(VitsModel(batch_size=BATCH, mos_metric=None), batches)


def xtts_gpt(data, scratch, watch):
    """The settings of Coqui's fine-tuning recipe, but for the batch and its accumulation."""
    import torchaudio
    from trainer import Trainer, TrainerArgs
    from TTS.config import load_config
    from TTS.config.shared_configs import BaseDatasetConfig
    from TTS.tts.configs.xtts_config import XttsAudioConfig
    from TTS.tts.datasets import load_tts_samples
    from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTArgs, GPTTrainer, GPTTrainerConfig

    torchaudio.load, base, clips = read, scratch / "xtts", str(scratch / "clips")
    files = {"tokenizer_file": "vocab.json", "xtts_checkpoint": "model.pth"}
    files |= {"mel_norm_file": "mel_stats.pth", "dvae_checkpoint": "dvae.pth"}
    sizes = load_config(base / "config.json").model_args.to_dict()
    config = GPTTrainerConfig(
        datasets=[BaseDatasetConfig("ljspeech", "lj", clips, "metadata.csv", language="en")],
        model_args=GPTArgs(**sizes | {key: str(base / name) for key, name in files.items()}),
        audio=XttsAudioConfig(),
        batch_size=work.GPT_BATCH,
        epochs=work.GPT_EPOCHS,
        num_loader_workers=0,
        run_eval=False,
        optimizer="AdamW",
        optimizer_wd_only_on_weights=True,
        optimizer_params={"betas": [0.9, 0.96], "eps": 1e-8, "weight_decay": 1e-2},
    )
    samples = load_tts_samples(config, eval_split=False)[0]
    steps = work.AfterTheFirstStep(scratch / "clips", watch)
    parts = {"model": GPTTrainer(config), "train_samples": samples}
    callbacks = {"on_train_step_end": lambda _: steps.note_one()}
    trainer = Trainer(TrainerArgs(), config, scratch / "coqui", callbacks=callbacks, **parts)
    # It would save a best model after each epoch.
    trainer.save_best_model = lambda: None
    trainer.fit()


def styletts2_joint(data, scratch, watch):
    from benchmarks.speed.styletts2_peer import joint_steps

    joint_steps(scratch, watch)


def alignment(data, scratch, watch):
    scores = work.scores()
    mask = torch.ones_like(scores)
    maximum_path(scores, mask)
    watch.start()
    for _ in range(work.SEARCHES):
        maximum_path(scores, mask)
    watch.stop(work.SEARCHED_SECONDS)


def speech(data, scratch, watch):
    work.speak(scratch / "published.onnx", watch)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), Stopwatch())
