import os
import signal

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.errors import InputError, TrainingInterruptedError
from tenuto.models.vits.training import passes
from tenuto.models.vits.training.presets import fine_tuning_defaults
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.models.vits.voice import VitsVoice
from tests.models.vits.models import quiet_speech, small_model
from tests.models.vits.test_convert import LETTERS
from tests.support import QUICK, assert_same_tensors, metrics, summary, write_dataset

FULL = {"recipe": "full", "architecture.discriminator_channels": 32}
# An untrained base buzzes an octave below the clips, which would get it a harmonic source.
PLAIN = QUICK | {"recipe": "light", "architecture.harmonics": 0}


def config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def changed_parts(run, first, second):
    before, after = (Checkpoint(run / f"checkpoints/step-{n}").weights() for n in (first, second))
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


def test_the_run_folder(tiny_run):
    assert summary(tiny_run) | {"seconds": 0, "best": 0} == {
        "status": "finished",
        "step": 6,
        "stage": "train",
        "stop_reason": "step budget reached",
        "updates": {"discriminator": 6, "generator": 6},
        "skipped": 0,
        "rollbacks": 0,
        "recoveries": [],
        "set_aside": [],
        "never_updated": [],
        "seconds": 0,
        "best": 0,
    }
    assert config(tiny_run).keys() == VitsSettings.model_fields.keys()
    # Two epochs of six clips that last 0.8 to 1.3 seconds.
    lines = metrics(tiny_run, "train")
    assert sum(line["audio_seconds"] for line in lines) == pytest.approx(2 * 6.3, abs=0.15)
    assert (tiny_run / "samples/step-6/speech-1.wav").stat().st_size > 1000
    tags = EventAccumulator(str(tiny_run / "tensorboard")).Reload().Tags()
    assert {"generator/mel", "validation/kl"} <= set(tags["scalars"])
    assert {"alignment/1", "spectrogram/1/speech"} <= set(tags["images"])
    assert "speech/1" in tags["audio"]


@pytest.mark.parametrize("order", ["alternating", "simultaneous"])
def test_every_weight_learns_with_accumulation(tmp_path, order):
    data, run = write_dataset(tmp_path / "data", speakers=["a", "b"]), tmp_path / "run"
    settings = QUICK | {"order": order, "grad_accum_steps": 2, "weight_decay": 0}
    tenuto.train(data, run, preset="tiny", steps=3, settings=settings)
    before, after = (Checkpoint(run / f"checkpoints/step-{n}").weights() for n in (0, 3))
    assert [name for name in before if torch.equal(before[name], after[name])] == []


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains(dataset, tmp_path, precision):
    settings = {"device": "cpu", "precision": precision, "batch_size": 1, "segment_frames": 8}
    progress = tenuto.train(dataset, tmp_path, preset="tiny", steps=12, settings=settings)
    assert min(progress.updates.values()) >= (3 if precision == "fp16" else 12)
    first, last = (line["validation/kl"] for line in metrics(tmp_path, "evaluation"))
    assert last < first


@pytest.mark.parametrize("error", ["NonFiniteScoresError", "TooFewFramesError"])
def test_a_failed_alignment_skips_the_update_by_name(dataset, tmp_path, monkeypatch, error):
    search = passes.search_alignment

    def spoiled(scores, tokens, frames):
        if error == "TooFewFramesError":
            return search(scores, tokens, tokens - 1)
        return search(scores * torch.nan, tokens, frames)

    monkeypatch.setattr(passes, "search_alignment", spoiled)
    tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=QUICK)
    assert changed_parts(tmp_path, 0, 1) == {"discriminator"}
    (skip,) = metrics(tmp_path, "skip")
    assert error in skip["reason"]
    assert f"({error}); failing alone: c" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("settings", "rebuilt", "text"),
    [({}, set(), set()), (FULL, {"duration_posterior"}, {"text_encoder", "durations"})],
    ids=["light", "full"],
)
def test_each_stage_from_onnx_trains_its_own_parts(
    dataset, tiny_export, tmp_path, settings, rebuilt, text
):
    settings = PLAIN | settings | {"keep_checkpoints": 9}
    tenuto.train(dataset, tmp_path, base=tiny_export, steps=3, settings=settings)
    assert config(tmp_path)["stages"] == ["rebuild", "warm_up", "train"]
    assert changed_parts(tmp_path, 0, 1) == {"posterior", *rebuilt}
    assert changed_parts(tmp_path, 1, 2) == {"discriminator"} | ({"durations"} - text)
    trained = {"posterior", "flow", "decoder", "discriminator"}
    assert changed_parts(tmp_path, 2, 3) == trained | rebuilt | text
    ready = [tenuto.load_voice(tmp_path / f"checkpoints/step-{n}").model for n in range(3)]
    assert [len(m.training_parts) for m in ready] == [0, 1 + len(rebuilt), 2 + len(rebuilt)]


@pytest.mark.parametrize(
    ("recipe", "stages"), [("full", ["train"]), ("light", ["warm_up", "train"])]
)
def test_a_run_as_base_rebuilds_only_what_it_lacks(dataset, tiny_run, tmp_path, recipe, stages):
    tenuto.train(dataset, tmp_path, base=tiny_run, steps=0, settings=PLAIN | {"recipe": recipe})
    assert config(tmp_path)["stages"] == stages
    base, start = (tenuto.load_voice(run).model for run in (tiny_run, tmp_path))
    assert_same_tensors(start.posterior.state_dict(), base.posterior.state_dict())


@pytest.mark.parametrize(
    ("given", "noise"), [({}, 0.4), ({"recipe": "full"}, 0.667), ({"steps": 0}, 0.667)]
)
def test_only_light_training_lowers_the_noise(given, noise):
    given = {"recipe": "light"} | given
    defaults = fine_tuning_defaults(small_model(), VitsSettings(**given), on_gpu=False)
    assert defaults["sampling"]["noise"] == noise


def test_the_light_recipe_begins_at_a_small_part_of_its_rate(dataset, tiny_run, tmp_path):
    settings = PLAIN | {"schedule": "constant", "log_every": 1}
    tenuto.train(dataset, tmp_path, base=tiny_run, stages=["train"], steps=2, settings=settings)
    lines = metrics(tmp_path, "train")
    rates = [line["discriminator/learning_rate/discriminator"] for line in lines]
    assert rates == pytest.approx([6e-4 * 0.5 / 100, 6e-4 * 1.5 / 100])


def test_new_speakers_extend_a_base_without_changing_its_voice(tiny_run, two_speaker_run, tmp_path):
    data = write_dataset(tmp_path / "data", speakers=["Cy", "Ana"])
    for base, speakers in [(tiny_run, ("Ana", "Cy")), (two_speaker_run, ("Ana", "Zoë B", "Cy"))]:
        run = tmp_path / str(len(speakers))
        tenuto.train(data, run, base=base, steps=0, settings=PLAIN)
        before, after = tenuto.load_voice(base), tenuto.load_voice(run)
        assert after.speakers == speakers
        torch.testing.assert_close(*(quiet_speech(v.model, speaker=1) for v in (before, after)))
    assert "New speakers: Cy\n" in (run / "train.log").read_text()
    tenuto.train(data, tmp_path / "2", steps=2)
    table = Checkpoint.latest(tmp_path / "2").weights()["speakers.weight"]
    assert table.abs().sum() > 0


def test_new_symbols_extend_a_base_and_are_trained(tmp_path):
    base = VitsVoice(small_model(front_end=LETTERS)).write("coqui", tmp_path, "x")
    data, run = write_dataset(tmp_path / "data", ["Señor!"] * 4), tmp_path / "run"
    with pytest.raises(InputError, match="no symbol for 'ñ'"):
        tenuto.say(base, "Señor")
    tenuto.train(data, run, base=base, steps=3, settings=PLAIN | {"keep_checkpoints": 9})
    assert "New symbols: '!' (U+0021), 'ñ' (U+00F1)" in (run / "train.log").read_text()
    assert "text_encoder" in changed_parts(run, 2, 3)
    assert len(tenuto.say(run, "Señor!").samples) > 0


@pytest.mark.parametrize("recipe", ["full", "light", "revoice"])
def test_an_interrupted_run_ends_identical(dataset, tiny_export, tmp_path, recipe):
    class Interrupt(Callback):
        def on_step_start(self, trainer):
            if trainer.progress.step in (1, 6):
                os.kill(os.getpid(), signal.SIGTERM)

    start = {"preset": "tiny"} if recipe == "full" else {"base": tiny_export}
    options = {"steps": 8, "settings": QUICK | {"recipe": recipe}, **start}
    tenuto.train(dataset, tmp_path / "straight", **options)
    for _ in range(2):
        with pytest.raises(TrainingInterruptedError):
            tenuto.train(dataset, tmp_path / "run", callbacks=[Interrupt()], **options)
    tenuto.train(dataset, tmp_path / "run", **options)
    assert_same_tensors(*(Checkpoint.latest(tmp_path / n).weights() for n in ("run", "straight")))


def test_a_changed_setting_is_applied_and_logged_or_refused_by_name(dataset, tmp_path):
    run = tmp_path / "run"
    tenuto.train(dataset, run, preset="tiny", steps=1, settings=QUICK)
    tenuto.train(dataset, run, steps=2, settings={"learning_rate": 1e-5, "device": "cpu"})
    assert metrics(run, "train")[-1]["generator/learning_rate/generator"] == pytest.approx(1e-5)
    assert "Changed learning_rate from 0.002 to 1e-05" in (run / "train.log").read_text()
    with pytest.raises(
        InputError, match="cannot change seed from 0 to 4, preset from tiny to high"
    ):
        tenuto.train(dataset, run, preset="high", seed=4)
    assert (summary(run)["status"], config(run)["steps"]) == ("finished", 2)


def test_a_runs_config_starts_the_same_run_again(dataset, tiny_run, tmp_path):
    tenuto.train(dataset, tmp_path, config=tiny_run / "config.yaml")
    assert_same_tensors(*(Checkpoint.latest(run).weights() for run in (tmp_path, tiny_run)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "tiny"}, "the base decides the model's sizes"),
        ({"settings": {"architecture.flow_layers": 3}}, r"architecture\.flow_layers: the base"),
        ({"settings": {"audio.sample_rate": 16000}}, r"audio\.sample_rate: the base"),
        ({"stages": ["train"], "settings": PLAIN}, "Add rebuild"),
        ({"stages": ["joint"], "settings": PLAIN}, "Choose from rebuild,warm_up,train"),
        ({"stages": ["joint"]}, "Choose from warm_up,train"),
        ({"settings": {"best_metric": "kl"}}, "can never have a value"),
        ({"settings": {"batchsize": 2}}, "did you mean batch_size"),
        ({"settings": {"learning_rate": -1}}, "learning_rate: .* greater than 0"),
    ],
)
def test_an_impossible_setting_is_refused(dataset, tiny_export, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tenuto.train(dataset, tmp_path, base=tiny_export, steps=3, **options)


@pytest.mark.full
@pytest.mark.parametrize(
    ("preset", "millions"), [("x-low", 7.1), ("medium", 23.7), ("high", 36.3), ("ljspeech", 36.3)]
)
def test_every_preset_has_its_published_size_and_trains(dataset, tmp_path, preset, millions):
    settings = QUICK | {"evaluate_first": False, "data.validation_clips": 1, "keep_checkpoints": 1}
    settings |= {"batch_size": 1, "segment_frames": 8}
    progress = tenuto.train(dataset, tmp_path, preset=preset, steps=1, settings=settings)
    assert progress.updates == {"discriminator": 1, "generator": 1}
    weights = Checkpoint.latest(tmp_path).weights()
    judging = sum(tensor.numel() for name, tensor in weights.items() if name.startswith("discrim"))
    generating = sum(tensor.numel() for tensor in weights.values()) - judging
    assert (round(generating / 1e6, 1), round(judging / 1e6, 1)) == (millions, 46.7)
