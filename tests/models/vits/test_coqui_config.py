import json
import math

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tenuto
from tenuto.errors import InputError
from tenuto.models.vits.training import coqui_keys
from tenuto.models.vits.training.coqui_config import read_coqui_config
from tenuto.models.vits.training.presets import PRESETS
from tenuto.models.vits.training.settings import VitsSettings
from tests.support import AT_ONCE, QUICK, summary

CONFIG = {
    "model": "vits",
    "run_name": "mine",
    "epochs": 7,
    "batch_size": 3,
    "training_seed": 5,
    "save_step": 40,
    "mixed_precision": True,
    "precision": "fp16",
    "grad_clip": [5, 5],
    "lr_gen": 0.001,
    "lr_disc": 0.0005,
    "lr_scheduler_gen_params": {"gamma": 0.5, "last_epoch": -1},
    "lr_scheduler_disc": None,
    "optimizer_params": {"betas": [0.7, 0.9], "eps": 1e-7},
    "mel_loss_alpha": 30.0,
    "max_audio_len": 160000,
    "max_text_len": math.inf,
    "text_cleaner": "basic_cleaners",
    "use_phonemes": False,
    "add_blank": False,
    "characters": {"characters": "abc", "punctuations": " .", "pad": "<PAD>"},
    "audio": {"sample_rate": 16000, "num_mels": 40, "mel_fmax": None},
    "model_args": {
        "hidden_channels": 16,
        "hidden_channels_ffn_text_encoder": 32,
        "num_layers_text_encoder": 1,
        "num_layers_posterior_encoder": 1,
        "num_layers_flow": 1,
        "upsample_initial_channel_decoder": 32,
        "resblock_type_decoder": "2",
        "periods_multi_period_discriminator": [2],
        "spec_segment_size": 8,
        "length_scale": 1.5,
    },
}
SMALL_DISCRIMINATOR = {"architecture.discriminator_channels": 32}


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config, indent=4))
    return folder / "config.json"


def test_a_run_does_what_the_config_says(dataset, tmp_path):
    options = {"steps": 1, "settings": AT_ONCE | {"device": "cpu"} | SMALL_DISCRIMINATOR}
    tenuto.train(dataset, tmp_path / "run", config=written(tmp_path, CONFIG), **options)
    resolved = VitsSettings(**yaml.safe_load((tmp_path / "run/config.yaml").read_text()))
    expected = {
        "batch_size": 3,
        "seed": 5,
        "checkpoint_every": 40,
        "precision": "fp32",
        "order": "alternating",
        "clip_norm": 5,
        "learning_rate": 0.001,
        "discriminator_rate": 0.5,
        "epoch_decay": 0.5,
        "discriminator_epoch_decay": 1,
        "discriminator_betas": (0.7, 0.9),
        "epsilon": 1e-7,
        "segment_frames": 8,
    }
    assert resolved.model_dump(include=set(expected)) == expected
    assert (resolved.losses.mel, resolved.data.max_seconds) == (30, 10)
    voice = tenuto.load_voice(tmp_path / "run")
    spec = voice.model.spec
    assert (spec.architecture.latent_channels, spec.sampling.length_scale) == (16, 1.5)
    assert spec.architecture.residual_dilations == ((1, 3),) * 3
    assert spec.front_end.encode(spec.front_end.utterance("A CAB.")) == [3, 6, 5, 3, 4, 7]
    assert voice.say("A door.").sample_rate == 16000

    tenuto.train(
        dataset, tmp_path / "run", config=tmp_path / "config.json", **options | {"steps": 2}
    )
    assert summary(tmp_path / "run")["step"] == 2


def test_a_silent_config_means_coquis_defaults(tmp_path):
    ours = VitsSettings(**read_coqui_config(written(tmp_path, {"model": "vits", "run_name": ""})))
    assert ours.architecture == VitsSettings(**PRESETS["ljspeech"]).architecture
    assert (ours.epochs, ours.text.units, ours.betas) == (1000, "characters", (0.8, 0.99))


def test_the_base_decides_how_a_voice_reads(dataset, tiny_run, tmp_path):
    with pytest.raises(InputError, match=r"text\.units: the base decides"):
        tenuto.train(
            dataset, tmp_path, base=tiny_run, settings=QUICK | {"text.units": "characters"}
        )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("optimizer", "RAdam"),
        ("grad_clip", [1, 2]),
        ("lr_gen", "fast"),
        ("lr_scheduler_gen", "NoamLR"),
        ("scheduler_after_epoch", False),
        ("use_weighted_sampler", True),
        ("text_cleaner", "transliteration_cleaners"),
        ("max_text_len", 325),
        ("batch_size", 0),
        ("optimizer_params.amsgrad", True),
        ("model_args.use_d_vector_file", True),
        ("model_args.kernel_size_flow", 4),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name_and_line(tmp_path, key, value):
    section, _, name = key.rpartition(".")
    change = {section: CONFIG[section] | {name: value}} if section else {name: value}
    path = written(tmp_path, CONFIG | change)
    lines = path.read_text().splitlines()
    line = next(at for at, text in enumerate(lines, 1) if f'"{name}"' in text)
    with pytest.raises(InputError, match=f"config.json:{line}: {key}: "):
        read_coqui_config(path)


def test_keys_without_effect_are_named(tmp_path, caplog):
    caplog.set_level("INFO", "tenuto")
    read_coqui_config(written(tmp_path, CONFIG | {"batchsize": 4, "datasets": [{}]}))
    assert "not used: batchsize\n" in caplog.text
    assert "Left to DATA: datasets\n" in caplog.text


def test_other_files(tmp_path):
    assert read_coqui_config(written(tmp_path, {"model": "vits", "batch_size": 4})) is None
    with pytest.raises(InputError, match=r"'glow_tts'.*tenuto coqui"):
        read_coqui_config(written(tmp_path, CONFIG | {"model": "glow_tts"}))


@settings(max_examples=150)
@given(
    st.sampled_from(sorted({*CONFIG, *coqui_keys.SETTINGS, *coqui_keys.TEXT})),
    st.sampled_from([None, True, -1, 0, 2.5, math.nan, "", "x", [], [None], [[1]], {}, {"a": 1}]),
)
def test_any_value_gives_settings_or_an_input_error(tmp_path, key, value):
    section, _, name = key.rpartition(".")
    change = {section: CONFIG[section] | {name: value}} if section else {name: value}
    try:
        translated = read_coqui_config(written(tmp_path, CONFIG | change))
    except InputError as error:
        translated = str(error)
        assert "config.json" in translated
    else:
        assert VitsSettings(**translated).model == "vits"
