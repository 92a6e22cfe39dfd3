"""StyleTTS 2 against the styletts2 package, on the same weights and the same noise."""

import gzip
import json
import shutil
from dataclasses import replace

import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.data.corpus import load_corpus
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.storage.state import TrainingState
from tenuto.engine.update.updater import Updater
from tenuto.models.interface import TrainingRequest
from tenuto.models.styletts2.convert.names import with_their_names
from tenuto.models.styletts2.networks import speech_model
from tenuto.models.styletts2.networks.diffusion import Guidance
from tenuto.models.styletts2.settings import SlmSettings, StyleTts2Settings
from tenuto.models.styletts2.symbols import REFERENCE_SYMBOLS
from tenuto.models.styletts2.training import batch as batches
from tenuto.models.styletts2.training.plan import clip_rules, plan_training
from tenuto.models.styletts2.training.reference_config import read_reference_config
from tenuto.models.styletts2.training.texts import load_texts
from tests.peers.noise import choices_at, half_turns_alike, in_float64, noise_by_shape
from tests.support import LJSPEECH, PEERS_PYTHON, relative_error, run_peer

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("peers", "ljspeech")]

TOLERANCE = 1e-4
CONFIGS = {"ljspeech": "config.yml", "libritts": "config_libritts.yml"}


def module_inputs():
    torch.manual_seed(0)
    speech = torch.from_numpy(read_audio(LJSPEECH / "wavs/LJ001-0002.wav", 24000, 30))
    pitch = torch.linspace(90, 320, 24).repeat(2, 1)
    pitch[1, 8:15] = 0
    mel = torch.randn(2, 80, 100)
    mel[1, :, 74:] = 0
    return {
        "tokens": torch.randint(1, 178, (2, 13)) * (torch.arange(13) < torch.tensor([[9], [13]])),
        "token_counts": torch.tensor([9, 13]),
        "mel": mel,
        "mel_frame_counts": torch.tensor([100, 74]),
        "style": torch.randn(2, 256) / 4,
        "alignment": torch.rand(2, 13, 20),
        "text_frames": torch.randn(2, 512, 12),
        "pitch": pitch,
        "energy": torch.randn(2, 24),
        "waveform": speech[2400:12000].view(2, -1).clone(),
        "states": torch.randn(2, 13, 10, 768),
    }


@torch.no_grad()
def module_outputs(model, given):
    tokens, counts, mel, style = (given[k] for k in ("tokens", "token_counts", "mel", "style"))
    half, lengths, predictor = style[:, :128], given["mel_frame_counts"], model.predictor
    out = {"mel": model.mel(given["waveform"]), "bert": model.bert(tokens, counts)}
    out["text_encoder"] = model.text_encoder(tokens, counts)
    encoded = predictor.encode(model.bert_projection(out["bert"]), half, counts)
    out["durations"] = predictor.duration_logits(encoded, counts)
    out["pitch"], out["energy"] = predictor.curves(
        encoded.transpose(1, 2) @ given["alignment"], half
    )
    out["style_encoder"], out["predictor_encoder"] = model.style_of(mel, lengths).chunk(2, dim=1)
    out["pitch_extractor"] = model.pitch_extractor(mel)
    judges = {"mpd": model.period_discriminator, "msd": model.spectrogram_discriminator}
    for name, judge in judges.items():
        out[name] = torch.cat(
            [layer.flatten() for each in judge(given["waveform"]) for layer in each]
        )
    out["wd"] = model.slm_discriminator(given["states"])
    guidance = Guidance(out["bert"], style, model.diffusion.sigma_data, text_dropout=0.5)
    with noise_by_shape(), choices_at(0.7), half_turns_alike():
        heard = model.aligner.train()(mel, lengths // 2, tokens, counts)
        out["attention"], out["token_logits"] = heard
        out["diffusion_loss"] = model.diffusion.loss(style, guidance, -3.0, 1.0)
        out["sampled"] = model.diffusion.sample(replace(guidance, text_scale=1.5), 4)
        inputs = (given["text_frames"], given["pitch"], given["energy"], half)
        out["decoder"] = model.decoder(*inputs)
        out["decoder_in_training"] = model.decoder.train()(*inputs)
        out["style_in_training"] = model.style_encoder.train()(mel)
    return out


@pytest.fixture(scope="module", params=CONFIGS)
def full_size(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    torch.save(module_inputs(), folder / "inputs.pt")
    run_peer("-m", "tests.peers.styletts2_oracle", "modules", folder, CONFIGS[request.param])
    yield request.param, folder
    shutil.rmtree(folder)


def test_every_module_agrees_at_full_size(full_size):
    _, folder = full_size
    given, theirs = module_inputs(), torch.load(folder / "outputs.pt")
    assert theirs.pop("symbols") == REFERENCE_SYMBOLS
    inside = (torch.arange(13) < given["token_counts"][:, None])[..., None]
    theirs["attention"] = theirs["attention"][:, 1:] * inside
    theirs["token_logits"] = theirs["token_logits"][:, :-1]
    ours = module_outputs(tenuto.load_voice(folder / "model.pth").model, given)
    errors = {name: relative_error(ours[name], expected) for name, expected in theirs.items()}
    print(errors)
    assert ours.keys() == theirs.keys()
    assert max(errors.values()) < TOLERANCE, errors


def test_the_export_has_the_listed_tensors_and_loads_in_the_package(full_size):
    preset, folder = full_size
    exported = torch.load(
        tenuto.export(folder / "model.pth", "styletts2", folder / "export"), mmap=True
    )
    shapes = {
        module: {key.removeprefix("module."): list(tensor.shape) for key, tensor in state.items()}
        for module, state in exported["net"].items()
    }
    with gzip.open(LJSPEECH.parents[1] / "facts/styletts2-keys.json.gz") as file:
        assert shapes == json.load(file)[preset]
    run_peer("-m", "tests.peers.styletts2_oracle", "load", folder)


@pytest.mark.parametrize("name", [*CONFIGS.values(), "config_ft.yml"])
def test_the_packages_configs_are_taken_unchanged_and_equal_our_defaults(name):
    from tenuto.models.settings import layered
    from tenuto.models.styletts2 import presets

    path = next(PEERS_PYTHON.parents[1].glob(f"lib/*/site-packages/styletts2/Configs/{name}"))
    read = StyleTts2Settings(**read_reference_config(path))
    ours = presets.defaults_from_preset("ljspeech" if name == "config.yml" else "libritts")
    if name == "config_ft.yml":
        sizes = {"architecture": ours["architecture"], "recipe": "fine_tune"}
        ours = layered(sizes, presets._FINE_TUNING)
    local = {"preset", "base", "pretrained", "log_every", "evaluate_every", "checkpoint_epochs"}
    assert read.model_dump(exclude=local) == StyleTts2Settings(**ours).model_dump(exclude=local)


# The cases take each branch of the speech-model step, with and without the norm's limit.
CASES = [
    {"fraction": 0.2, "slm_crops": (20, 30), "limit": 1e-9, "with_main": True},
    {"fraction": 0.7, "slm_crops": (20, 30), "limit": 1e9, "with_main": False},
    {"fraction": 0.45, "slm_crops": (20, 70), "limit": 1e9, "with_main": False},
]


def our_step(request, batch, case):
    """The losses and the edited gradients of each phase, through the engine and our recipe."""
    shortest, longest = case["slm_crops"]
    slm = {"shortest_crop": shortest, "longest_crop": longest, "norm_limit": case["limit"]}
    given = {**request.given, "slm": slm | {"batch_share": 1.0}}
    recipe = plan_training(replace(request, given=given)).recipe
    gradients = {}

    def recording(phase):
        def edit():
            if phase.edit_gradients:
                phase.edit_gradients()
            found = {
                f"{part}.{name}": torch.zeros_like(weight) if weight.grad is None else weight.grad
                for part, module in recipe.parts.items()
                for name, weight in module.named_parameters()
            }
            gradients[phase.name] = {
                f"{module}.{key}": gradient.clone()
                for module, state in with_their_names(found).items()
                for key, gradient in state.items()
                if gradient.any() and not key.startswith("unet.")
            }

        return replace(phase, edit_gradients=edit)

    stage = recipe.stages[-1]
    stage = replace(stage, phases=[*map(recording, stage.phases[0 if case["with_main"] else 2 :])])
    state = TrainingState(recipe, Hardware.choose("cpu", "fp32"), 0)
    state.set_modes(stage)
    updater = Updater(recipe, stage, state.optimizers, state.hardware).dry()
    with noise_by_shape(), choices_at(case["fraction"]):
        results = updater.step([batch], 0, 0).phases
    return {result.phase: (result.metrics, gradients[result.phase]) for result in results}


@pytest.fixture
def float64(monkeypatch):
    download = speech_model._download
    monkeypatch.setattr(speech_model, "_download", lambda name: download(name).double())
    torch.set_default_dtype(torch.float64)
    with in_float64():
        yield
    torch.set_default_dtype(torch.float32)


def test_the_joint_step_has_the_packages_losses_and_gradients(tmp_path, float64):
    run_peer("-m", "tests.peers.styletts2_step_oracle", "save", tmp_path)
    rows = (LJSPEECH / "styletts2_list.txt").read_text(encoding="utf-8").splitlines()
    short = [row for row in rows if row.startswith(("LJ001-0002", "LJ001-0008"))]
    (tmp_path / "list.txt").write_text("\n".join(short), encoding="utf-8")
    given = {"device": "cpu", "crop_frames": 66, "data": {"audio_root": LJSPEECH / "wavs"}}
    base = tenuto.load_voice(tmp_path / "model.pth")
    request = TrainingRequest(tmp_path / "list.txt", given, base)
    rules, data = clip_rules(request)
    clips = load_corpus(request.data, data, rules).training
    batch = batches.collate(clips)
    batch = replace(batch, waveform=batch.waveform.double())
    cases = []
    for case in CASES:
        with choices_at(case["fraction"]):
            reference = batches.stretch_of_any(clips, 96 * 600).double().repeat(2, 1)
            texts = load_texts(SlmSettings(), rules.spec, clips).draw(2, torch.device("cpu"))
        cases.append(case | {"reference": reference, "other_texts": texts})
    inputs = {"waves": [batches.with_margins(clip).double() for clip in clips], "cases": cases}
    inputs |= {"tokens": batch.tokens, "token_counts": batch.token_counts, "crop_frames": 66}
    torch.save(inputs, tmp_path / "inputs.pt")
    run_peer("-m", "tests.peers.styletts2_step_oracle", "step", tmp_path)

    errors = {}
    for number, expected in enumerate(torch.load(tmp_path / "outputs.pt", mmap=True)):
        actual = our_step(request, batch, CASES[number])
        assert actual.keys() == expected.keys()
        for phase, (values, theirs) in expected.items():
            metrics, ours = actual[phase]
            assert {name for name in metrics if "/" not in name} == values.keys()
            errors |= {(number, name): abs(metrics[name] / v - 1) for name, v in values.items()}
            modules = {key.partition(".")[0] for key in theirs}
            assert {key.partition(".")[0] for key in ours} == modules
            for module in modules:
                keys = [key for key in theirs if key.startswith(f"{module}.")]
                zeros = {key: torch.zeros_like(theirs[key]) for key in keys}
                pair = [torch.cat([(zeros | s)[k].flatten() for k in keys]) for s in (ours, theirs)]
                errors[number, phase, module] = relative_error(*pair)
    print(errors)
    shutil.rmtree(tmp_path)
    assert max(errors.values()) < TOLERANCE, errors
