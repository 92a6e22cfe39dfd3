"""Runs in the peers' environment: what coqui-tts's XTTS makes of the inputs in a folder."""

import json
import shutil
import sys
from pathlib import Path

import soundfile
import torch
import torchaudio
from noise import stir
from TTS.config import load_config
from TTS.tts.configs.xtts_config import XttsAudioConfig, XttsConfig
from TTS.tts.layers.xtts.dvae import DiscreteVAE
from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer
from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTArgs, GPTTrainer, GPTTrainerConfig
from TTS.tts.models.xtts import Xtts, XttsArgs

SIZES = {
    "gpt_layers": 2,
    "gpt_n_model_channels": 128,
    "decoder_input_dim": 128,
    "gpt_n_heads": 4,
    "gpt_num_audio_tokens": 34,
    "gpt_start_audio_token": 32,
    "gpt_stop_audio_token": 33,
    "gpt_max_audio_tokens": 48,
    "gpt_use_perceiver_resampler": True,
}
GREEDY = {"do_sample": False, "use_cache": False}


def read(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T.copy()), rate


def seeded_trainer(folder, speech):
    """Coqui's training model, with files laid out as its recipe does."""
    originals = folder / "XTTS_v2.0_original_model_files"
    originals.mkdir()
    shutil.copy(folder / "vocab.json", originals)
    torch.save(-3 - 4 * torch.rand(80), originals / "mel_stats.pth")
    torch.save({}, originals / "dvae.pth")
    files = {
        "tokenizer_file": "vocab.json",
        "mel_norm_file": "mel_stats.pth",
        "dvae_checkpoint": "dvae.pth",
    }
    arguments = GPTArgs(**SIZES, **{key: str(originals / name) for key, name in files.items()})
    config = GPTTrainerConfig(model_args=arguments, audio=XttsAudioConfig())
    model = GPTTrainer(config)
    stir(model)
    for name, weight in model.xtts.gpt.gpt.named_parameters():
        # At their first size the layers hardly matter beside the embeddings.
        weight.data *= 5 if "c_" in name else 1
    model.xtts.gpt.mel_pos_embedding.emb.weight.data *= 200
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer += 0.3 * torch.rand_like(buffer)
    dvae: DiscreteVAE = model.dvae
    dvae.codebook.embed[:] = dvae.encoder(model.torch_mel_spectrogram_dvae(speech))[0, :, 5:37]
    return model, config, originals


def save(model, config, folder, originals, identity):
    published = XttsConfig(
        model_args=XttsArgs(**SIZES), repetition_penalty=5.0, gpt_cond_chunk_len=1
    )
    published.save_json(originals / "config.json")
    torch.save({"model": model.xtts.state_dict(), "config": published}, originals / "model.pth")
    torch.save(model.dvae.state_dict(), originals / "dvae.pth")
    speakers = {"Ana F": dict(zip(("gpt_cond_latent", "speaker_embedding"), identity, strict=True))}
    torch.save(speakers, originals / "speakers_xtts.pth")
    (run := folder / "run").mkdir()
    config.save_json(run / "config.json")
    # This adds second names for the GPT's tensors.
    model.xtts.eval()
    torch.save(
        {"model": model.state_dict(), "config": config.to_dict(), "step": 7}, run / "best_model.pth"
    )


def training_results(model, asked):
    clips, results = [read(path)[0] for path in asked["clips"]], {}
    mels = [model.torch_mel_spectrogram_dvae(clip) for clip in clips]
    codes = [model.dvae.get_codebook_indices(mel)[0] for mel in mels]
    squared, results["commitment"], results["rebuilt"] = model.dvae(mels[0][:, :, :128])
    tokens = [torch.tensor(model.xtts.tokenizer.encode(text, "en")) for text in asked["texts"]]
    prompts = torch.stack(
        [torch.nn.functional.pad(clip[0, 5000:25000], (0, 9000)) for clip in clips]
    )
    results["text"], results["codes"], results["logits"] = model(
        torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True),
        torch.tensor([len(row) for row in tokens]),
        torch.nn.utils.rnn.pad_sequence(codes, batch_first=True),
        torch.tensor([clip.shape[1] for clip in clips]),
        model.torch_mel_spectrogram_style_encoder(prompts)[:, None],
        None,
        None,
    )
    return results | {"reconstruction": squared.mean(), "clip_codes": codes, "prompts": prompts}


def speech_results(xtts, identity, text):
    tokens = torch.tensor([xtts.tokenizer.encode(text, "en")])
    results = {"prompt": identity[0], "vector": identity[1]}
    for penalty in (1.0, 5.0):
        results[penalty] = xtts.gpt.generate(
            identity[0], tokens, repetition_penalty=penalty, **GREEDY
        )[0]
    spoken = xtts.inference(text, "en", *identity, repetition_penalty=5.0, speed=1.3, **GREEDY)
    return results | {"waveform": torch.from_numpy(spoken["wav"])}


def export_results(folder, asked):
    config = load_config(folder / "config.json")
    xtts = Xtts(config)
    xtts.load_checkpoint(config, checkpoint_dir=folder)
    voices = {"reference": {"speaker_wav": asked["clips"][0]}, "speaker": {"speaker": "default"}}
    return {
        name: torch.from_numpy(
            xtts.synthesize(asked["texts"][0], language="en", **voice, **GREEDY)["wav"]
        )
        for name, voice in voices.items()
    }


@torch.no_grad()
def main(folder):
    torchaudio.load = read
    torch.manual_seed(0)
    asked = json.loads((folder / "asked.json").read_text("utf-8"))
    model, config, originals = seeded_trainer(folder, read(asked["clips"][0])[0])
    identity = model.xtts.get_conditioning_latents(
        asked["clips"], gpt_cond_len=12, gpt_cond_chunk_len=1
    )
    save(model, config, folder, originals, identity)
    tokenizer = VoiceBpeTokenizer(folder / "vocab.json")
    results = {
        "training": training_results(model, asked),
        "speech": speech_results(model.xtts, identity, asked["texts"][0]),
        "export": export_results(folder / "export", asked),
        "tokens": {
            language: [
                (tokenizer.preprocess_text(t, language[:2]), tokenizer.encode(t, language))
                for t in texts
            ]
            for language, texts in asked["sentences"].items()
        },
    }
    torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
