"""Our VITS against coqui-tts and Piper's training classes, on the same weights and noise."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import tenuto
from tenuto.audio.files import read_audio
from tenuto.data.cache import cached_audio
from tenuto.data.corpus import Clip
from tenuto.engine import Context
from tenuto.models.vits.convert.names import coqui_names
from tenuto.models.vits.training import passes
from tenuto.models.vits.training.batch import Collator
from tenuto.models.vits.training.coqui_config import read_coqui_config
from tenuto.models.vits.training.objectives import Objectives
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.voice import VitsVoice
from tenuto.nn.sequences import take, token_of_each_frame
from tenuto.text.front_end import FrontEnd
from tests.models.vits.models import NO_NOISE, quiet_speech, small_model
from tests.peers.noise import in_float64, noise_by_shape
from tests.support import QUICK, relative_error, run_coqui_oracle, run_peer

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("peers")]
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="Coqui needs espeak-ng")

TOLERANCE = 1e-4
TEXTS = ["Good morning, my friend!", "Is it raining: yes; no?", "A well-known (blue) cup."]
ENGLISH, GERMAN = "Good morning, my friend.", "Guten Morgen, mein Freund."
SPEAKERS = {"published": "", "two speakers": "a"}


@pytest.fixture(scope="module", params=["", "ann bo cy"], ids=["one speaker", "three speakers"])
def compared(request, ljspeech, tmp_path_factory):
    """Coqui's full-size model on two real clips of unequal length: ours, the batch, its results."""
    folder, generator = tmp_path_factory.mktemp("parity"), np.random.default_rng(0)
    paths = [ljspeech / f"wavs/LJ001-000{number}.wav" for number in (2, 8)]
    clips = []
    for path, tokens, speaker in zip(paths, (33, 41), ("cy", "ann"), strict=True):
        audio = cached_audio(path, 22050, 30)
        ids = generator.integers(100, size=tokens)
        clips.append(Clip(path.name, "", speaker, ids, audio, audio.samples // 256))
    batch = Collator(
        clips, small_model(tuple(request.param.split())).spec, 32, torch.device("cpu")
    )(clips)
    waveforms = [torch.from_numpy(read_audio(path, 22050, 30)) for path in paths]
    shared = {name: getattr(batch, name) for name in ("tokens", "token_counts", "speaker_ids")}
    torch.save(shared | {"clips": waveforms}, folder / "batch.pt")
    run_coqui_oracle(["step", folder, request.param])
    theirs = torch.load(folder / "result.pt", mmap=True)
    yield tenuto.load_voice(folder / "model.pth").model, batch, theirs
    shutil.rmtree(folder)


@needs_espeak
def test_outputs(compared):
    model, batch, theirs = compared
    objectives = Objectives(model, VitsSettings())
    with noise_by_shape(), torch.no_grad():
        made, text = objectives.reconstruct(Context(batch, 0)), objectives.encode_text(batch)
        scales = torch.tensor([0.667, 1.0, 1.0])
        speech = model(batch.tokens, batch.token_counts, scales, batch.speaker_ids).waveform
    encoded = made.encoded
    flowed = model.flow(encoded.latent, encoded.frame_mask, encoded.speaker)
    durations = passes.align(flowed, text, batch.token_counts, batch.frame_counts).durations()
    assert torch.equal(durations, theirs["alignments"].sum(2).long())
    owners = token_of_each_frame(durations, flowed.shape[2])
    ours = {
        "model_outputs": made.segments.generated[:, None],
        "waveform_seg": made.segments.real[:, None],
        "z": encoded.latent,
        "z_p": flowed,
        "logs_q": encoded.log_scale,
        "m_p": take(text.mean, owners) * encoded.frame_mask,
        "logs_p": take(text.log_scale, owners) * encoded.frame_mask,
        "speech": speech[:, None],
    }
    errors = {name: relative_error(value, theirs[name]) for name, value in ours.items()}
    print("worst output:", max(errors.values()))
    assert max(errors.values()) < TOLERANCE, errors


def both_losses(model, batch, shared_pass):
    objectives, values = Objectives(model, VitsSettings()), {}
    with noise_by_shape():
        values["reconstruction"] = objectives.reconstruct(Context(batch, 0))
        context = Context(batch, 0, values)
        if not shared_pass:
            return objectives.discriminator(context), objectives.generator(context)
        values["outputs"] = objectives.discriminate(context)
        discriminating = objectives.discriminator_from_outputs(context)
        return discriminating, objectives.generator_from_outputs(context)


@needs_espeak
def test_losses_and_gradients(compared):
    model, batch, theirs = compared
    # The order concerns the discriminator alone, which sees no speaker. So each model takes one.
    shared_pass = bool(model.spec.speakers)
    discriminating, generating = both_losses(model, batch, shared_pass)
    names = {"loss": "disc", "adversarial": "gen", "features": "feat"}
    errors = {
        name: abs(
            loss.value.item() * loss.weight / theirs["losses"][f"loss_{names.get(name, name)}"] - 1
        )
        for name, loss in (discriminating | generating).items()
    }
    print("worst loss:", max(errors.values()))
    assert len(errors) == 6
    assert max(errors.values()) < TOLERANCE, errors

    model, batch = copy.deepcopy(model).double(), replace(batch, waveform=batch.waveform.double())
    with in_float64():
        discriminating, generating = both_losses(model, batch, shared_pass)
    by_part, renaming = {}, coqui_names(paired=True)
    for losses in (discriminating, generating):
        owned = {
            n: w
            for n, w in model.named_parameters()
            if ("discrim" in n) == (losses is discriminating)
        }
        total = sum(loss.weight * loss.value for loss in losses.values())
        gradients = torch.autograd.grad(total, list(owned.values()), retain_graph=True)
        for name, gradient in zip(owned, gradients, strict=True):
            expected = theirs["gradients"][renaming.to_theirs(name)]
            norms = [float((gradient - expected).norm()), float(expected.norm())]
            by_part.setdefault(name.split(".")[0], []).append(norms)
    assert sum(map(len, by_part.values())) == len(theirs["gradients"])
    errors = {
        part: float(np.divide(*np.linalg.norm(norms, axis=0))) for part, norms in by_part.items()
    }
    print("gradients:", errors)
    assert max(errors.values()) < TOLERANCE, errors


@pytest.fixture(scope="module")
def exported():
    return {
        "published": tenuto.load_voice("piper:en_US-ljspeech-medium"),
        "two speakers": VitsVoice(small_model(("b", "a"))),
    }


@pytest.fixture(scope="module")
def by_coqui(exported, tmp_path_factory):
    """A folder with Coqui's small checkpoints, and with its speech from our exports."""
    folder = tmp_path_factory.mktemp("coqui")
    for name in ("german", *exported):
        (folder / name).mkdir()
    for name, voice in exported.items():
        voice.write("coqui", folder / name, "x")
    run_coqui_oracle(
        ["tokens", folder, *TEXTS],
        ["one_language", folder / "german", GERMAN],
        *(["speak", folder / name, ENGLISH, speaker] for name, speaker in SPEAKERS.items()),
    )
    return folder


@needs_espeak
def test_coquis_symbol_tables_give_coquis_ids_and_fine_tune(by_coqui, dataset, tmp_path):
    for kind in ("ipa", "letters", "vits"):
        front_end = tenuto.load_voice(by_coqui / kind).model.spec.front_end
        ours = [front_end.encode(front_end.utterance(text)) for text in TEXTS]
        assert ours == torch.load(by_coqui / kind / "ids.bin"), kind
    progress = tenuto.train(
        dataset, tmp_path / "run", base=by_coqui / "ipa", steps=2, settings=QUICK
    )
    assert progress.updates == {"warm_up": 1, "revoice": 1}


@needs_espeak
@pytest.mark.parametrize("source", SPEAKERS)
def test_coqui_speaks_our_export(by_coqui, exported, source):
    expected = quiet_speech(exported[source].model, ENGLISH, speaker=len(SPEAKERS[source]))
    theirs = torch.load(by_coqui / source / "speech.bin")
    torch.testing.assert_close(theirs, expected, atol=1e-3, rtol=0)


@needs_espeak
def test_a_coqui_voice_of_one_language_speaks_the_same_trains_and_exports(
    by_coqui, dataset, tmp_path
):
    text, base = GERMAN, by_coqui / "german"
    voice, theirs = tenuto.load_voice(base), torch.load(base / "speech.bin")
    assert voice.language == "de"
    assert relative_error(quiet_speech(voice.model, text), theirs) < TOLERANCE
    again = tenuto.load_voice(tenuto.export(base, "piper", tmp_path / "out")).model
    assert relative_error(quiet_speech(again, text), theirs) < TOLERANCE
    sizes = read_coqui_config(base / "config.json")["architecture"]
    assert (sizes["hidden_channels"], sizes["wavenet_channels"]) == (36, 32)
    for recipe in ("revoice", "light"):
        settings = QUICK | {"recipe": recipe}
        run = tmp_path / recipe
        assert tenuto.train(dataset, run, base=base, steps=3, settings=settings).step == 3


def test_pipers_checkpoint_and_its_multi_speaker_onnx(dataset, tmp_path):
    front_end = FrontEnd.default("en-us")
    tokens = front_end.encode(front_end.utterance("Good morning."))
    run_peer("tests/peers/piper_oracle.py", tmp_path, json.dumps(tokens))
    for name, parts in [("last.ckpt", 3), ("v.onnx", 0)]:
        model = tenuto.load_voice(tmp_path / name).model
        assert (model.spec.speakers, len(model.training_parts)) == (("first", "second"), parts)
        assert model.spec.audio.sample_rate == 16000
        speech = model.speak(tokens, 1, NO_NOISE).waveform[0]
        assert relative_error(speech, torch.load(tmp_path / "speech.bin")) < TOLERANCE
    settings = QUICK | {"recipe": "full", "keep_checkpoints": 1}
    progress = tenuto.train(
        dataset, tmp_path / "run", base=tmp_path / "last.ckpt", steps=1, settings=settings
    )
    assert progress.updates == {"discriminator": 1, "generator": 1}
