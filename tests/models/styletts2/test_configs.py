"""The reference's config files and lists of texts."""

import logging

import pytest
import torch
import yaml

import tenuto
from tenuto.errors import InputError
from tenuto.models.styletts2.settings import SlmSettings
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training.reference_config import read_reference_config
from tenuto.models.styletts2.training.texts import load_texts
from tests.models.styletts2.models import PHASES
from tests.support import AT_ONCE, TEXTS, metrics, summary, write_dataset

CONFIG = """\
epochs: 20
batch_size: 2
preprocess_params:
  sr: 24000
loss_params:
    lambda_mel: 5.
    diff_epoch: 4 # from zero
    joint_epoch: 12
optimizer_params:
  lr: 2e-4
  ft_lr: 0.00005
slmadv_params:
  min_len: 400
"""


def read(tmp_path, text):
    (tmp_path / "config_ft.yml").write_text(text)
    return read_reference_config(tmp_path / "config_ft.yml")


def test_a_config_becomes_our_settings(tmp_path):
    settings = read(tmp_path, CONFIG)
    assert (settings["recipe"], settings["epochs_2nd"]) == ("fine_tune", 20)
    assert (settings["learning_rate"], settings["acoustic_rate"]) == (2e-4, 0.25)
    assert read(tmp_path, "batch_size: 2\n") is None


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("sr: 24000", "sr: 22050", r":4: preprocess_params\.sr: .* built for 24000"),
        ("joint_epoch: 12", "joint_epoch: 2", r":8: loss_params\.joint_epoch: .* comes before"),
        ("lambda_mel", "lambda_mell", r":6: loss_params\.lambda_mell: not a setting"),
        ("batch_size: 2", "batch_size: 0", ":2: batch_size"),
        ("lr: 2e-4", "lr: fast", r":10: optimizer_params\.lr: must be a number"),
        ("min_len: 400", "min_len: 600", r":13: slmadv_params\.min_len: .* must not exceed"),
    ],
)
def test_an_impossible_config_is_refused_at_its_line(tmp_path, old, new, complaint):
    with pytest.raises(InputError, match=rf"config_ft\.yml{complaint}"):
        read(tmp_path, CONFIG.replace(old, new))


@pytest.mark.full
def test_twenty_epochs_of_fine_tuning_pass_both_gates(reference_file, tmp_path):
    """The run that crashes in the reference on the first step of epoch 12."""
    base = reference_file()
    data = write_dataset(tmp_path / "data", TEXTS[:3])
    (data / "train_list.txt").write_text("c0.wav|ɡˈʊd mˈɔːɹnɪŋ .|0\nc1.wav|sˈiː juː sˈuːn !|0\n")
    (data / "val_list.txt").write_text("c2.wav|ɪz ɪt ɹˈeɪnɪŋ ?|0\n")
    config = yaml.safe_load((base.parent / "config.yml").read_text())
    config |= {"epochs": 20, "pretrained_model": base.name, "log_interval": 1}
    config["loss_params"] |= {"diff_epoch": 4, "joint_epoch": 12}
    config["data_params"] |= {"val_data": f"{data}/val_list.txt", "root_path": f"{data}/wavs"}
    (base.parent / "config_ft.yml").write_text(yaml.safe_dump(config))

    run, path = tmp_path / "run", base.parent / "config_ft.yml"
    tenuto.train(data / "train_list.txt", run, config=path, settings=AT_ONCE)

    stages = [line["stage"] for line in metrics(run, "train")]
    assert stages == ["prosody"] * 4 + ["diffusion"] * 8 + ["joint"] * 8
    assert (summary(run)["status"], summary(run)["updates"].keys()) == ("finished", PHASES)


def test_a_published_config_trains_on_from_the_checkpoint_beside_it(
    reference_file, dataset, caplog
):
    """It is in flow style, and resumes a checkpoint that was never published."""
    base = reference_file()
    config = yaml.safe_load((path := base.parent / "config.yml").read_text())
    config |= {"epochs_1st": 40, "epochs_2nd": config.pop("epochs"), "load_only_params": False}
    config |= {"pretrained_model": "Models/theirs/epoch_2nd_00002.pth"}
    config["loss_params"] |= {"TMA_epoch": 4, "diff_epoch": 0, "joint_epoch": 0}
    path.write_text(yaml.safe_dump(config, default_flow_style=True))
    run = base.parent.parent / "run"
    tenuto.train(dataset, run, config=path, steps=1, settings=AT_ONCE | {"log_every": 1})
    assert yaml.safe_load((run / "config.yaml").read_text())["base"] == str(base)
    assert [line["stage"] for line in metrics(run, "train")] == ["joint"]
    assert "load_only_params: only the checkpoint's weights are taken" in caplog.text


def test_other_texts_come_in_three_forms_and_the_unusable_are_named(tmp_path, caplog):
    lines = ["həlˈoʊ ðˈɛɹ .|0", "a/b.wav|ɡˈʊd nˈaɪt .|7", "Hello again.", "", "nˈoʊ", "ˈɑː " * 200]
    (tmp_path / "texts.txt").write_text("\n".join(lines), encoding="utf-8")
    spec, settings = VoiceSpec(), SlmSettings(texts=tmp_path / "texts.txt", shortest_text=8)
    with caplog.at_level(logging.INFO):
        tokens, counts = load_texts(settings, spec, []).draw(60, torch.device("cpu"))
    drawn = {tuple(row[:count].tolist()) for row, count in zip(tokens, counts, strict=True)}
    expected = ("həlˈoʊ ðˈɛɹ .", "ɡˈʊd nˈaɪt .", "həlˈoʊ ɐɡˈɛn .")
    assert drawn == {tuple(spec.encode(text)) for text in expected}
    assert "(8 symbols): lines 5" in caplog.text
    assert "510 symbols: lines 6" in caplog.text
