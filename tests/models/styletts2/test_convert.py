import math
import shutil

import numpy as np
import pytest
import torch
import yaml

import tenuto
from tenuto.engine import Checkpoint
from tenuto.errors import InputError
from tenuto.models.styletts2.convert.packs import read_packs
from tests.models.styletts2.models import train
from tests.support import assert_same_tensors, contents


def weights_of(source, *parts):
    tensors = tenuto.load_voice(source).model.state_dict()
    return {name: t for name, t in tensors.items() if not parts or name.partition(".")[0] in parts}


def test_an_export_is_the_same_voice(style_run, style_export):
    assert_same_tensors(weights_of(style_run), weights_of(style_export.parent))
    said = (tenuto.say(each, "Hello.", speaker="Zoë B") for each in (style_run, style_export))
    np.testing.assert_array_equal(*(speech.samples for speech in said))


def test_the_references_files_are_read_with_and_without_the_prefix(style_run, reference_file):
    def unwrap(net):
        for module, state in net.items():
            net[module] = {key.removeprefix("module."): t for key, t in state.items()}

    own = weights_of(style_run)
    for path in (reference_file(), reference_file(unwrap, "plain.pth")):
        read = weights_of(path)
        assert read.pop("diffusion.sigma_data") == own["diffusion.sigma_data"]
        kept = [name for name in own if not name.startswith(("references.", "diffusion."))]
        kept += [name for name in own if name.startswith("diffusion.denoiser.")]
        assert_same_tensors({n: read[n] for n in kept}, {n: own[n] for n in kept})
    with pytest.raises(InputError, match="Give --reference AUDIO"):
        tenuto.say(path, "Hello.")


BIAS = "module.duration_proj.linear_layer.bias"


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda net: net["predictor"].pop(BIAS), "duration_output.bias"),
        (lambda net: net["predictor"].update(extra=net["predictor"].pop(BIAS)), "bias.*extra"),
        (lambda net: net["predictor"].update({BIAS: torch.ones(3)}), "duration_output.bias"),
        (lambda net: net["predictor"][BIAS].fill_(math.nan), "not finite"),
        (lambda net: net.pop("style_encoder"), "lacks the parts style_encoder"),
        (lambda net: net.update(decoder=[1]), "not a module's tensors"),
    ],
)
def test_loading_is_strict(reference_file, edit, complaint):
    with pytest.raises(InputError, match=rf"epoch_2nd_00009\.pth.*{complaint}"):
        tenuto.load_voice(reference_file(edit))


def test_what_the_reference_never_loads_is_named_and_passed_over(reference_file, caplog):
    def add(net):
        net["decoder"]["module.unused.weight"], net["older"] = torch.ones(3), {"w": torch.ones(1)}

    assert_same_tensors(weights_of(reference_file(add, "more.pth")), weights_of(reference_file()))
    assert "more.pth: the network has no use for decoder.unused.weight, older.w;" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "sigma_data"),
    [
        (lambda config: None, 0.5),
        (lambda config: config.update(pretrained_model="Models/epoch_2nd_00009.pth"), 0.25),
        (lambda config: config["model_params"]["decoder"].update(type="hifigan"), 0.25),
    ],
    ids=["its own", "of a run from it", "of another model"],
)
def test_a_fine_tunes_config_counts_if_it_is_the_checkpoints(reference_file, spoil, sigma_data):
    path = reference_file()
    config = yaml.safe_load(path.with_name("config.yml").read_text())
    config["model_params"]["diffusion"]["dist"]["sigma_data"] = 0.25
    path.with_name("config.yml").write_text(yaml.safe_dump(config))
    config["model_params"]["diffusion"]["dist"]["sigma_data"] = 0.5
    spoil(config)
    path.with_name("config_ft.yml").write_text(yaml.safe_dump(config))
    assert tenuto.load_voice(path).model.diffusion.sigma_data == sigma_data


def test_an_export_holds_the_lexicon_in_its_visible_file_only(style_run, tmp_path):
    voice, lexicon = tenuto.load_voice(style_run), {"Ngozika": "en go zee ka"}
    voice.model.spec = voice.model.spec.model_copy(update={"lexicon": lexicon})
    path = voice.write("styletts2", tmp_path, "x")
    holders = [file.name for file, held in contents(tmp_path).items() if b"Ngozika" in held]
    assert holders == ["pronunciations.txt"]
    assert tenuto.load_voice(path).model.spec.lexicon == lexicon


def test_a_run_starts_from_the_three_utility_models(dataset, style_run, style_export, tmp_path):
    utilities = ("bert", "aligner", "pitch_extractor")
    options = {"base": style_export.parent / "Utils", "preset": "tiny", "stages": ["first"]}
    progress = train(dataset, tmp_path, 2, **options)
    start = tmp_path / "checkpoints/step-0"
    assert_same_tensors(weights_of(start, *utilities), weights_of(style_run, *utilities))
    assert "pitch_extractor" not in progress.updates
    spec = Checkpoint(start).metadata["voice"]
    assert (spec["guided_aligner"], spec["pitch_from"]) == (False, "extractor")
    with pytest.raises(InputError, match="a utility model of StyleTTS 2, not a voice"):
        tenuto.say(style_export.parent / "Utils/JDC/bst.t7", "Hello.")


def test_a_utility_model_in_the_wrong_place_is_refused(dataset, style_export, tmp_path):
    wrong = {"pretrained.aligner": str(style_export.parent / "Utils/JDC")}
    with pytest.raises(InputError, match=r"pretrained\.aligner: .*bst\.t7 is another model"):
        train(dataset, tmp_path, 5, wrong)


def test_a_hub_name_brings_the_checkpoint_and_its_config(reference_file, monkeypatch, tmp_path):
    theirs, asked = reference_file().parent, []

    def download(repository, file, revision=None, fix=""):
        asked.append((repository, file, revision))
        path = tmp_path / "snapshots/abc123" / file
        shutil.copytree(theirs, path.parent, dirs_exist_ok=True)
        return path

    monkeypatch.setattr("tenuto.models.styletts2.sources.download", download)
    optional = "tenuto.models.styletts2.sources.download_if_present"
    monkeypatch.setattr(optional, lambda repository, file, revision, fix: asked.append(file))
    voice = tenuto.load_voice("styletts2:some/voice/Models/epoch_2nd_00009.pth")
    assert voice.model.spec.architecture.multispeaker
    assert asked == [
        ("some/voice", "Models/epoch_2nd_00009.pth", None),
        "Models/config_ft.yml",
        ("some/voice", "Models/config.yml", "abc123"),
    ]
    with pytest.raises(InputError, match="no known model on the hub"):
        tenuto.load_voice("styletts2:some/voice")


def test_formats_that_cannot_hold_the_voice_are_refused(style_run, tmp_path):
    for format, complaint in (("kokoro", "cannot be built with"), ("piper", "styletts2, kokoro")):
        with pytest.raises(InputError, match=complaint):
            tenuto.export(style_run, format, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "content", [b"", b"RIFF" * 256, bytes(1024), np.ones(255, "<f4").tobytes()]
)
def test_a_file_that_is_no_kokoro_voice_is_refused(tmp_path, content):
    (tmp_path / "voice.bin").write_bytes(content)
    with pytest.raises(InputError, match=r"voice\.bin is not a Kokoro voice"):
        read_packs(tmp_path / "voice.bin", 256)
