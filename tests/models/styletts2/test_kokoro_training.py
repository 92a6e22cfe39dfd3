"""Fine-tuning Kokoro, on its tiny preset."""

import logging
import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml

import tenuto
from benchmarks.kills import outcome
from tenuto.engine import Callback, Checkpoint
from tenuto.errors import InputError
from tenuto.models.styletts2.training.kokoro import start
from tenuto.weights.hub import HubError
from tests.models.styletts2.models import FAST, changed_parts
from tests.quality.scripted import JUDGED, script_the_judge
from tests.support import LOOPBACK, hum, metrics, run_python, summary, write_dataset

PHASES = {"pack_prosody", "pack_sound", "prosody", "generator", "discriminator"}
PHASES |= {"slm_generator", "slm_discriminator"}
STEPS = 8


def train(data, run, steps=STEPS, settings=None, **options):
    begin = {} if "base" in options else {"model": "kokoro", "preset": "tiny"}
    settings = FAST | (settings or {})
    return tenuto.train(data, run, steps=steps, settings=settings, **begin, **options)


def weights_at(run, step):
    return Checkpoint(run / f"checkpoints/step-{step}").weights()


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in run.glob("checkpoints/step-*"))


@pytest.fixture(scope="module")
def run(two_speakers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kokoro") / "pair"
    train(two_speakers, folder, settings={"keep_checkpoints": 10})
    return folder


def test_each_stage_teaches_its_own_parts(run):
    assert {name for name, count in summary(run)["updates"].items() if count} == PHASES
    weights = [weights_at(run, step) for step in saved_steps(run)]
    critics = {"period_discriminator", "spectrogram_discriminator", "slm_discriminator"}
    assert list(map(changed_parts, weights, weights[1:])) == [
        {"packs", "differences"},
        {"predictor"},
        {"decoder", "differences"},
        critics,
        {"decoder", "predictor", "differences", *critics},
    ]


def test_each_speakers_pack_moves_as_a_whole_but_for_the_sound_of_single_words(run):
    packs, began = tenuto.load_voice(run).packs, weights_at(run, 0)["packs.start"]
    assert list(packs) == ["Ana", "Zoë B"]
    moves = torch.stack(list(packs.values())) - began
    (acoustic, prosodic), longest = moves.chunk(2, dim=2), moves[:, -1:]
    torch.testing.assert_close(moves[:, 15:], longest.expand(-1, 495, -1))
    torch.testing.assert_close(prosodic, prosodic[:, -1:].expand_as(prosodic))
    assert not acoustic[:, :7].any()
    assert acoustic[:, -1].any(1).all()
    assert not torch.allclose(moves[0], moves[1])
    assert len(packs["Ana"].unique(dim=0)) == 510


def test_it_speaks_and_exports_as_each_speaker(run, tmp_path):
    voice = tenuto.load_voice(run)
    ana, zoe = (voice.say("Hello.", speaker=name).samples for name in voice.speakers)
    assert not np.array_equal(ana, zoe)
    exported = tenuto.load_voice(tenuto.export(run, "kokoro", tmp_path))
    np.testing.assert_allclose(exported.say("Hello.", speaker="Ana").samples, ana, atol=1e-5)


def test_only_a_pack_of_the_published_model_exports_without_it(dataset, tmp_path, monkeypatch):
    published = start.tiny_base()
    published.is_stock_model = True
    monkeypatch.setattr(start, "tiny_base", lambda: published)
    train(dataset, tmp_path / "me", 2, {"stages": ["pack", "prosody"]})
    tenuto.export(tmp_path / "me/checkpoints/step-1", "kokoro-onnx", tmp_path / "pack")
    assert {path.name for path in tmp_path.glob("pack/[!.]*")} == {
        *("voices.npz", "me.bin", "me.licence.txt")
    }
    assert not tenuto.load_voice(tmp_path / "me").is_stock_model


def test_a_run_from_a_run_keeps_its_speakers_packs(run, two_speakers, tmp_path):
    train(two_speakers, tmp_path, 0, {"stages": ["pack"]}, base=run)
    packs = list(tenuto.load_voice(run).packs.values())
    assert torch.equal(weights_at(tmp_path, 0)["packs.start"], torch.stack(packs))


def test_it_starts_from_the_given_voices_that_are_nearest_in_pitch(dataset, tmp_path, monkeypatch):
    (voices := tmp_path / "voices").mkdir()
    for hertz in (60, 120, 140, 160, 180, 400):
        torch.full((510, 16), hertz / 1000).numpy().tofile(voices / f"of_{hertz}_hz.bin")
    monkeypatch.setattr(
        "tenuto.models.styletts2.training.kokoro.stock._usual_hz",
        lambda sketcher, reading, pack: 1000 * pack[0, 0],
    )
    train(dataset, tmp_path / "run", 0, {"voices": str(voices), "stages": ["pack"]})
    began = weights_at(tmp_path / "run", 0)["packs.start"]
    torch.testing.assert_close(began, torch.full_like(began, 0.15))


@pytest.mark.full
@pytest.mark.parametrize(
    ("likenesses", "best_stage"), [([0.7, 0.6, 0.5], 0), ([0.6, 0.8, 0.7], 1), ([0.6, 0.7, 0.8], 2)]
)
def test_it_ends_with_the_best_of_the_pack_the_sound_and_the_end(
    dataset, tmp_path, monkeypatch, likenesses, best_stage
):
    script_the_judge(monkeypatch, likenesses)
    monkeypatch.setattr("tenuto.workflows.ranking.CheckpointRanker._has_time_for", lambda *_: True)
    progress = train(dataset, tmp_path, 5, JUDGED | {"evaluate_every": 99, "keep_checkpoints": 1})
    assert progress.best_step == (1, 3, 5)[best_stage]
    assert tenuto.load_voice(tmp_path).stored_at.name == f"step-{progress.best_step}"


def test_the_pack_is_judged_however_little_time_there_is(dataset, tmp_path, monkeypatch):
    script_the_judge(monkeypatch, [0.7, 0.6])
    settings = JUDGED | {"quality.share": 1e-9, "evaluate_every": 1, "stages": ["pack", "sound"]}
    assert train(dataset, tmp_path, 2, settings).best_step == 1


class Interrupt(Callback):
    def on_step_start(self, trainer):
        if trainer.progress.stage == "joint" and trainer.progress.stage_step == 1:
            raise KeyboardInterrupt


@pytest.mark.full
def test_stopped_in_joint_it_resumes_bit_identically_and_also_without_its_cache(
    two_speakers, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path / "cache"))
    settings = {"checkpoint_every": 1, "rehearse": True, "log_every": 1}
    with pytest.raises(KeyboardInterrupt):
        train(two_speakers, tmp_path / "stopped", 16, settings, callbacks=[Interrupt()])
    shutil.copytree(tmp_path / "stopped", tmp_path / "moved")
    for name in ("stopped", "undisturbed"):
        train(two_speakers, tmp_path / name, 16, settings)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "undisturbed")

    studies = set(tmp_path.glob("cache/studies/*/*"))
    shutil.rmtree(tmp_path / "cache")
    assert train(two_speakers, tmp_path / "moved", 16, settings).step == 16
    # The trained weights' alignments must not pass for the base's.
    assert not studies & set(tmp_path.glob("cache/studies/*/*"))


@pytest.mark.full
def test_two_devices_update_every_phase(two_speakers, tmp_path):
    options = ["--model", "kokoro", "--preset", "tiny", "--steps", STEPS, "--devices", 2]
    options += ["--set", "device=cpu", "--set", "batch_size=1", "--set", "rehearse=false"]
    run_python("-m", "tenuto", "train", two_speakers, "--out", tmp_path, *options, **LOOPBACK)
    assert {name for name, count in summary(tmp_path)["updates"].items() if count} == PHASES


def test_a_sound_that_kokoro_lacks_is_named_and_its_clip_is_kept(tmp_path, caplog):
    data = write_dataset(tmp_path, ["Good morning.", "[[hɮlə]] there."])
    base = start.tiny_base()
    del base.model.spec.symbols["ɮ"]
    with pytest.MonkeyPatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr(start, "tiny_base", lambda: base)
        assert len(tenuto.check(data, model="kokoro", preset="tiny").clips) == 2
    assert "Kokoro has no ɮ" in caplog.text.replace("'", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": ["pack", "joint"]}, "joint needs the discriminators that warm_up trains"),
        ({"stages": ["sound", "pack"]}, "Choose from pack,prosody,sound,warm_up,joint"),
        ({"settings": {"voices": "nowhere"}}, "voices: nowhere does not exist"),
        ({"settings": {"epochs_2nd": 3}}, "epochs_2nd"),
        ({"settings": {"stages": ["pack"], "train_vocoder": True}}, "train_vocoder: no stage"),
    ],
)
def test_wrong_settings_are_refused_by_name(dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(dataset, tmp_path, **options)


def test_a_resume_cannot_change_the_voices(run, two_speakers, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    assert yaml.safe_load((run / "config.yaml").read_text())["model"] == "kokoro"
    with pytest.raises(InputError, match="cannot change voices"):
        train(two_speakers, tmp_path / "run", settings={"voices": str(tmp_path)})


def test_wav2vec2_stands_in_only_for_auto(monkeypatch, caplog):
    def refuse(*_, **__):
        raise HubError("no", "the hub forbids access")

    monkeypatch.setattr(start, "download_once", lambda *_, **__: None)
    assert start.speech_model_name("auto") == start.WAVLM
    monkeypatch.setattr(start, "download_once", refuse)
    assert start.speech_model_name(start.WAVLM) == start.WAVLM
    assert start.speech_model_name("auto") == start.WAV2VEC2
    assert "the hub forbids access" in caplog.text


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_stage_learns_through_the_first_layers_of_a_wavlm(dataset, tmp_path, precision):
    from transformers import WavLMConfig, WavLMModel

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    WavLMModel(WavLMConfig(conv_dim=[16] * 7, **sizes)).save_pretrained(tmp_path / "wavlm")
    settings = {"slm.model": str(tmp_path / "wavlm"), "slm.layers": 2, "precision": precision}
    progress = train(dataset, tmp_path / "run", 5, settings | {"activation_checkpointing": True})
    assert min(progress.updates.values()) > 0
    assert weights_at(tmp_path / "run", 5)["calibration.whitening"].shape == (3, 32, 32)


def test_a_one_word_clip_trains_beside_long_ones(tmp_path):
    data = write_dataset(tmp_path / "data", ["OK.", "Good morning to you.", "See you soon."])
    soundfile.write(data / "wavs/c0.wav", hum(0.35), 22050)
    soundfile.write(data / "wavs/c1.wav", np.concatenate([hum(0.5), 0 * hum(2), hum(0.5)]), 22050)
    settings = {"stages": ["pack"], "batch_size": 3, "data.validation_clips": 0}
    progress = train(data, tmp_path / "run", 1, settings)
    assert progress.updates == {"pack_prosody": 1, "pack_sound": 1}
    assert metrics(tmp_path / "run", "train")[0]["audio_seconds"] == pytest.approx(4.35, abs=0.01)
