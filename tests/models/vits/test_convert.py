import json
import shutil

import numpy as np
import pytest
import torch

import tenuto
from tenuto.errors import ExportError, InputError
from tenuto.models.vits.convert import piper_export
from tenuto.models.vits.voice import VitsVoice
from tenuto.text.front_end import FrontEnd
from tests.models.vits.models import quiet_speech, small_model
from tests.models.vits.runtimes import in_piper, in_sherpa

TEXT = "Good morning, everyone."
LETTERS = FrontEnd(
    dialect="coqui",
    units="characters",
    language="en-us",
    cleaner="english_cleaners",
    symbols={symbol: (row,) for row, symbol in enumerate("abcdefghijklmnopqrstuvwxyz ,.", 4)},
    blank=(3,),
    start=(),
    end=(),
)
PAIRED = {"residual_pairs": True, "residual_dilations": ((1, 3, 5),)}


@pytest.mark.parametrize(
    ("options", "speaker"),
    [({}, 0), ({"speakers": ("a", "b", "c"), **PAIRED}, 2), ({"front_end": LETTERS}, 0)],
    ids=["one speaker", "three speakers", "letters"],
)
def test_a_piper_export_speaks_the_same_in_both_runtimes_and_reads_back(tmp_path, options, speaker):
    model = small_model(**options)
    path = VitsVoice(model).write("piper", tmp_path, "x")
    expected = quiet_speech(model, TEXT, speaker).numpy()
    np.testing.assert_allclose(in_piper(path, TEXT, speaker), expected, atol=1e-4)
    # For letters, sherpa-onnx appends a stray blank as a sentence of its own.
    np.testing.assert_allclose(in_sherpa(path, TEXT, speaker)[: len(expected)], expected, atol=1e-4)
    again = tenuto.load_voice(path)
    assert again.speakers == model.spec.speakers
    np.testing.assert_allclose(quiet_speech(again.model, TEXT, speaker), expected, atol=1e-4)


def test_the_files_are_named_as_home_assistant_expects(tiny_export):
    names = {path.name for path in tiny_export.parent.glob("[!.]*")}
    stem = "en_US-my_voice-x_low"
    assert names == {f"{stem}.onnx", f"{stem}.onnx.json", "tokens.txt", "espeak-ng-data"}
    config = json.loads(tiny_export.with_suffix(".onnx.json").read_text())
    assert (config["dataset"], config["language"]["code"]) == (stem, "en_US")


@pytest.mark.parametrize(
    "options", [{}, {"speakers": ("a", "b"), "posterior_input": "linear"}, {"front_end": LETTERS}]
)
def test_a_coqui_export_reads_back(tmp_path, options):
    model = small_model(**options)
    again = tenuto.load_voice(VitsVoice(model).write("coqui", tmp_path, "x")).model
    torch.testing.assert_close(quiet_speech(again), quiet_speech(model), atol=1e-4, rtol=0)
    assert ("posterior" in again.training_parts) == ("posterior_input" in options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"vowel_clusters": (("a", "ɪ"),)}, "compound symbols"), ({"language": "de"}, "ç")],
)
def test_symbols_that_coqui_cannot_carry_are_refused(tmp_path, changes, message):
    model = small_model(front_end=FrontEnd.default("en-us").model_copy(update=changes))
    with pytest.raises(InputError, match=message):
        VitsVoice(model).write("coqui", tmp_path, "x")


def test_an_export_that_fails_its_check_leaves_nothing(tiny_run, tmp_path, monkeypatch):
    faithful = piper_export.to_onnx

    def spoiled(model):
        network = faithful(model)
        weight = next(item for item in network.graph.initializer if "conv_post" in item.name)
        weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * 2).tobytes()
        return network

    monkeypatch.setattr(piper_export, "to_onnx", spoiled)
    with pytest.raises(ExportError, match="differs from the model's"):
        tenuto.export(tiny_run, "piper", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_export_never_overwrites_its_source(tiny_export):
    with pytest.raises(InputError, match="another folder"):
        tenuto.export(tiny_export, "piper", tiny_export.parent)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model, config: config.unlink(), "its config is missing"),
        (lambda model, config: config.write_text("{\n,"), r"json:2: not valid JSON"),
        (lambda model, config: config.write_text("{}"), "'audio' is missing"),
        (lambda model, config: model.write_bytes(model.read_bytes()[:9999]), "not a whole ONNX"),
        (lambda model, config: model.write_bytes(b""), "Check that it is a Piper voice"),
    ],
)
def test_a_broken_piper_voice_is_explained(tiny_export, tmp_path, spoil, message):
    model, config = tmp_path / "v.onnx", tmp_path / "v.onnx.json"
    shutil.copy(tiny_export, model)
    shutil.copy(tiny_export.with_suffix(".onnx.json"), config)
    spoil(model, config)
    with pytest.raises(InputError, match=message):
        tenuto.load_voice(model)


def test_a_coqui_config_with_other_symbols_than_its_model_is_refused(tmp_path):
    path = VitsVoice(small_model()).write("coqui", tmp_path, "x")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"characters": None}))
    with pytest.raises(InputError, match="gives 132 symbols"):
        tenuto.load_voice(path)


def test_coqui_features_that_we_lack_are_refused_by_name(tmp_path):
    path = VitsVoice(small_model()).write("coqui", tmp_path, "x")
    config = json.loads((tmp_path / "config.json").read_text())
    config["model_args"]["use_d_vector_file"], config["phonemizer"] = True, "gruut"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="use_d_vector_file, phonemizer: gruut"):
        tenuto.load_voice(path)
