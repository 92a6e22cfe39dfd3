import json
import shutil

import numpy as np
import onnx
import pytest
import torch

import tenuto
from tenuto.errors import ExportError, InputError
from tenuto.models.vits.convert import piper_export
from tenuto.models.vits.voice import VitsVoice
from tenuto.text.front_end import FrontEnd
from tests.models.vits.models import quiet_speech, small_model
from tests.models.vits.runtimes import in_piper, in_sherpa
from tests.support import contents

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
    own = {stem + suffix for suffix in (".onnx", ".onnx.json", ".licence.txt")}
    assert names == own | {"tokens.txt", "espeak-ng-data"}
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


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_users_speaker_is_number_0_and_the_others_keep_their_voices(tmp_path):
    model = small_model(("a", "b", "mine"))
    model.spec = model.spec.model_copy(update={"default_speaker": 2})
    path = VitsVoice(model).write("piper", tmp_path, "x")
    ids = json.loads(path.with_suffix(".onnx.json").read_text())["speaker_id_map"]
    assert ids == {"mine": 0, "b": 1, "a": 2}
    for row, name in enumerate(model.spec.speakers):
        expected = quiet_speech(model, TEXT, row)
        np.testing.assert_allclose(in_piper(path, TEXT, ids[name]), expected, atol=1e-4)
    from_coqui = tenuto.load_voice(VitsVoice(model).write("coqui", tmp_path, "x")).model
    np.testing.assert_allclose(quiet_speech(from_coqui, TEXT, 0), expected, atol=1e-4)


@pytest.mark.parametrize("format", ["piper", "coqui"])
def test_the_lexicon_is_in_its_visible_file_only(tmp_path, format, caplog):
    model, lexicon = small_model(), {"Ngozika": "[[ŋɡˈɔzika]]"}
    model.spec = model.spec.with_lexicon(lexicon)
    path = VitsVoice(model).write(format, tmp_path, "x")
    holders = [file for file, held in contents(tmp_path).items() if b"Ngozika" in held]
    assert holders == [tmp_path / "pronunciations.txt"]
    own = holders[0].rename(tmp_path / f"{path.stem}.pronunciations.txt")
    holders[0].write_text("another|voice\n")
    assert tenuto.load_voice(path).model.spec.front_end.lexicon == lexicon
    own.unlink(), holders[0].unlink()
    assert tenuto.load_voice(path).model.spec.front_end.lexicon == {}
    assert "its lexicon is missing" in caplog.text


@pytest.fixture
def copied(tiny_export, tmp_path):
    shutil.copy(tiny_export.with_suffix(".onnx.json"), tmp_path / "v.onnx.json")
    return shutil.copy(tiny_export, tmp_path / "v.onnx")


def test_an_earlier_export_keeps_the_lexicon_inside_it(copied):
    network, lexicon = onnx.load(copied), {"tomato": "tomahto"}
    spec = tenuto.load_voice(copied).model.spec.with_lexicon(lexicon)
    onnx.helper.set_model_props(network, {"tenuto_voice": spec.model_dump_json()})
    onnx.save(network, copied)
    copied.with_name("pronunciations.txt").write_text("another|voice\n")
    assert tenuto.load_voice(copied).model.spec.front_end.lexicon == lexicon


@pytest.mark.parametrize(
    ("changes", "units"),
    [
        ({"phoneme_type": "PhonemeType.ESPEAK"}, "phonemes"),
        ({"phoneme_type": "PhonemeType.TEXT"}, "characters"),
        ({"language": "en_US", "inference": None, "default_speaker_id": None}, "phonemes"),
    ],
)
def test_other_spellings_of_a_piper_config_are_read(copied, changes, units):
    edit_json(copied.with_suffix(".onnx.json"), **changes)
    spec = tenuto.load_voice(copied).model.spec
    assert (spec.front_end.units, spec.locale) == (units, "en_US")


def test_vctks_junk_entry_is_not_the_default_speaker(tmp_path):
    path = VitsVoice(small_model(("ED\n", "p225", "p226"))).write("coqui", tmp_path, "x")
    edit_json(tmp_path / "config.json", speakers=None)
    (tmp_path / "speakers.json").rename(tmp_path / "speaker_ids.json")
    voice = tenuto.load_voice(path)
    np.testing.assert_array_equal(voice.say("Hi").samples, voice.say("Hi", speaker="p225").samples)


def test_a_coqui_model_of_several_languages_is_refused(tmp_path):
    path = VitsVoice(small_model()).write("coqui", tmp_path, "x")
    content = torch.load(path)
    content["model"]["emb_l.weight"] = torch.zeros(3, 4)
    torch.save(content, path)
    with pytest.raises(InputError, match="has 3 languages"):
        tenuto.load_voice(path)
