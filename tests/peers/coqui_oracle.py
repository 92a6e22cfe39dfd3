"""Runs coqui-tts, in the peers' environment. Each argument is a job, as a JSON list.

A job names one function below, then its folder and its other arguments.
"""

import json
import sys
from pathlib import Path

import torch
from TTS.config import load_config
from TTS.tts.configs.shared_configs import CharactersConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits, VitsArgs
from TTS.utils.audio.torch_transforms import spec_to_mel, wav_to_spec
from TTS.utils.synthesizer import Synthesizer

sys.path.insert(0, str(Path(__file__).parent))
from noise import in_float64, noise_by_shape, stir

SMALL = {
    "hidden_channels": 32,
    "num_layers_text_encoder": 2,
    "num_layers_posterior_encoder": 2,
    "upsample_initial_channel_decoder": 32,
    "init_discriminator": False,
}
ESPEAK = {"use_phonemes": True, "phonemizer": "espeak", "phoneme_language": "en-us"}
TEXT_SETTINGS = {
    "ipa": ESPEAK | {"text_cleaner": "english_cleaners"},
    "letters": {"text_cleaner": "basic_cleaners", "enable_eos_bos_chars": True},
    "vits": ESPEAK
    | {
        "text_cleaner": "phoneme_cleaners",
        "characters": CharactersConfig(
            characters_class="TTS.tts.models.vits.VitsCharacters",
            pad="_",
            punctuations=";:,.!?' ",
            characters="abcdefghijklmnopqrstuvwxyz'",
            phonemes="ɑɐɒæɔəɚɛɜɡɪŋɹɾʃʊʌʒθðˈˌːᵻ'",
        ),
    },
}


def saved(folder, speakers, arguments, **settings):
    several = {"use_speaker_embedding": bool(speakers)}
    config = VitsConfig(
        model_args=VitsArgs(**several, **arguments), speakers=speakers, **several, **settings
    )
    torch.manual_seed(0)
    model = stir(Vits(config))
    # As its trainer saves it: with `characters` null, unless the user gave some.
    config.save_json(folder / "config.json")
    torch.save(
        {"model": model.state_dict(), "config": model.config.to_dict()}, folder / "model.pth"
    )
    return model


def step(folder, speakers):
    """Both optimizers' losses and gradients for the batch in `batch.pt`, at full size."""
    model = saved(folder, speakers.split(), {}, **TEXT_SETTINGS["ipa"])
    given = torch.load(folder / "batch.pt")
    result = one_step(model, given, speakers)
    with in_float64():
        given["clips"] = [clip.double() for clip in given["clips"]]
        result["gradients"] = one_step(model.double(), given, speakers)["gradients"]
    torch.save(result, folder / "result.pt")


def one_step(model, given, speakers):
    spectra = [
        wav_to_spec(clip[None, None], 1024, 256, 1024, center=False)[0] for clip in given["clips"]
    ]
    spec = torch.nn.utils.rnn.pad_sequence([s.T for s in spectra], batch_first=True).transpose(1, 2)
    batch = {
        "tokens": given["tokens"],
        "token_lens": given["token_counts"],
        "spec": spec,
        "spec_lens": torch.tensor([spectrum.shape[1] for spectrum in spectra]),
        "mel": spec_to_mel(spec, 1024, 80, 22050, 0, None),
        "waveform": torch.nn.utils.rnn.pad_sequence(given["clips"], batch_first=True)[:, None],
        "speaker_ids": given["speaker_ids"] if speakers else None,
        "d_vectors": None,
        "language_ids": None,
    }
    result = {"losses": {}, "gradients": {}}
    with noise_by_shape():
        for index, criterion in enumerate(model.get_criterion()):
            outputs, losses = model.train_step(batch, criterion, index)
            model.zero_grad()
            losses["loss"].backward()
            result["losses"] |= {name: float(value) for name, value in losses.items()}
            for name, weight in model.named_parameters():
                if name.startswith("disc.") == (index == 0):
                    result["gradients"][name] = weight.grad.clone()
        extra = {"x_lengths": batch["token_lens"], "speaker_ids": batch["speaker_ids"]}
        if spec.dtype == torch.float32:
            result["speech"] = model.inference(batch["tokens"], extra)["model_outputs"]
    kept = ("model_outputs", "waveform_seg", "z", "z_p", "logs_q", "m_p", "logs_p", "alignments")
    return result | {name: outputs[name].detach() for name in kept}


def tokens(folder, *texts):
    """A small checkpoint for each kind of symbol table, with the ids of `texts`."""
    for kind, settings in TEXT_SETTINGS.items():
        (folder / kind).mkdir()
        model = saved(folder / kind, [], SMALL, **settings)
        ids = [model.tokenizer.text_to_ids(text, language="en-us") for text in texts]
        torch.save(ids, folder / kind / "ids.bin")


def one_language(folder, text):
    """A model laid out as the published CSS10 and Common Voice ones, and its speech."""
    (ids := folder / "language_ids.json").write_text('{"de": 0}')
    embedding = {"use_language_embedding": True, "language_ids_file": str(ids)}
    model = saved(folder, ["css10"], SMALL | embedding, text_cleaner="multilingual_cleaners")
    assert model.emb_l.weight.shape == (1, 4)
    speak(folder, text, "css10")


def speak(folder, text, speaker):
    """Open an export as Coqui's users do, and speak with the noise off."""
    assert load_config(folder / "config.json").model == "vits"
    synthesizer = Synthesizer(
        tts_checkpoint=folder / "model.pth", tts_config_path=folder / "config.json"
    )
    model = synthesizer.tts_model
    model.inference_noise_scale = model.inference_noise_scale_dp = 0
    spoken = model.synthesize(text, speaker=speaker or None)["wav"]
    torch.save(torch.as_tensor(spoken).flatten(), folder / "speech.bin")


if __name__ == "__main__":
    for name, folder, *arguments in map(json.loads, sys.argv[1:]):
        globals()[name](Path(folder), *arguments)
