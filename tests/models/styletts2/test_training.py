import logging

import pytest
import torch

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.errors import InputError
from tests.models.styletts2.models import HIFIGAN, PHASES, changed_parts, train
from tests.support import TEXTS, assert_same_tensors, metrics, summary, write_dataset

JUDGES = {"period_discriminator", "spectrogram_discriminator"}
PROSODY = {"bert", "bert_projection", "predictor", "prosody_encoder"}
ACOUSTIC = {"decoder", "style_encoder"}
ALIGNMENT = {"text_encoder", "aligner"}


class Changes(Callback):
    """The parts that each stage's steps change."""

    def __init__(self):
        self.by_stage = {}

    def weights(self, trainer):
        parts = trainer.recipe.parts.items()
        return {f"{n}.{k}": t.clone() for n, part in parts for k, t in part.state_dict().items()}

    def on_step_start(self, trainer):
        self.before = self.weights(trainer)

    def on_step_end(self, trainer, results):
        changed = changed_parts(self.before, self.weights(trainer))
        self.by_stage.setdefault(trainer.progress.stage, set()).update(changed)


def test_each_of_the_two_stages_moves_its_own_parts(dataset, tmp_path):
    changes = Changes()
    train(dataset, tmp_path, 5, callbacks=[changes])
    first = ACOUSTIC | ALIGNMENT | {"pitch_extractor"}
    assert changes.by_stage == {
        "acoustic": first,
        "tma": first | JUDGES,
        "prosody": PROSODY,
        "diffusion": PROSODY | JUDGES | {"diffusion"},
        "joint": PROSODY | JUDGES | ACOUSTIC | {"diffusion", "slm_discriminator"},
    }


def test_fine_tuning_moves_everything_from_the_start_but_what_has_a_gate(
    dataset, reference_file, tmp_path
):
    changes = Changes()
    train(dataset, tmp_path / "run", 3, base=reference_file(), callbacks=[changes])
    always = PROSODY | ACOUSTIC | ALIGNMENT | JUDGES
    assert changes.by_stage == {
        "prosody": always,
        "diffusion": always | {"diffusion"},
        "joint": always | {"diffusion", "slm_discriminator"},
    }


def test_a_whole_run_updates_every_phase_and_shows_its_speech(style_run):
    result = summary(style_run)
    assert (result["status"], result["never_updated"], result["skipped"]) == ("finished", [], 0)
    assert result["updates"].keys() == PHASES | {"pitch_extractor"}
    last = metrics(style_run, "evaluation")[-1]
    assert all(last[f"validation/{name}"] > 0 for name in ("mel", "duration", "f0"))
    assert list((style_run / "samples/step-8").glob("speech*.wav"))


def test_the_rates_of_the_second_stage_are_the_ones_asked_for(style_run):
    def rates(stage):
        line = next(line for line in metrics(style_run, "train") if line["stage"] == stage)
        prefix = "generator/learning_rate/"
        return {key.removeprefix(prefix): v for key, v in line.items() if key.startswith(prefix)}

    assert rates("tma")["acoustic"] == pytest.approx(3e-3)
    assert rates("joint")["acoustic"] == pytest.approx(0.3 * 3e-3)
    assert rates("joint")["predictor"] == pytest.approx(3e-3)


def test_validation_repeats_exactly_whatever_the_batch_size(two_speakers, style_run, tmp_path):
    seen = []

    class Twice(Callback):
        def on_run_start(self, trainer):
            seen.extend(trainer.evaluate() for _ in range(2))

    for size in (1, 3):
        settings = {"batch_size": size}
        options = {"base": style_run, "stages": ["prosody"], "callbacks": [Twice()]}
        train(two_speakers, tmp_path / str(size), 1, settings, **options)
    assert {"mel", "duration", "f0"} <= seen[0].keys()
    assert all(each == seen[0] for each in seen)


def test_the_second_stage_goes_on_from_a_first_stage_run(dataset, tmp_path):
    train(dataset, tmp_path / "first", 2, stages=["first"])
    with pytest.raises(InputError, match="has not begun the second stage"):
        tenuto.say(tmp_path / "first", "Hello.")

    class Copied(Callback):
        def on_step_start(self, trainer):
            if not trainer.progress.step:
                encoders = (trainer.recipe.parts[n] for n in ("style_encoder", "prosody_encoder"))
                assert_same_tensors(*(encoder.state_dict() for encoder in encoders))

    train(dataset, tmp_path / "second", 3, base=tmp_path / "first", callbacks=[Copied()])
    stages = [line["stage"] for line in metrics(tmp_path / "second", "train")]
    assert stages == ["prosody", "diffusion", "joint"]
    first, second = (Checkpoint.latest(tmp_path / n).weights() for n in ("first", "second"))
    assert not changed_parts(first, second) & (ALIGNMENT | {"pitch_extractor"})
    assert tenuto.say(tmp_path / "second", "Hello.").samples.any()


def test_activation_checkpointing_changes_no_weight(dataset, style_run, tmp_path):
    for recomputes in (False, True):
        settings = {"activation_checkpointing": recomputes}
        train(dataset, tmp_path / str(recomputes), 2, settings, base=style_run, stages=["joint"])
    assert_same_tensors(*(Checkpoint.latest(tmp_path / n).weights() for n in ("False", "True")))


@pytest.mark.parametrize(
    "settings",
    [{"precision": "bf16"}, {"batch_size": 1, "grad_accum_steps": 2, "architecture": HIFIGAN}],
    ids=["bf16", "hifigan-accumulated"],
)
def test_every_stage_runs(dataset, tmp_path, settings):
    progress = train(dataset, tmp_path, 5, settings)
    assert progress.updates.keys() == PHASES | {"pitch_extractor"}
    assert progress.skipped == {}


def test_new_symbols_extend_the_base_and_are_spoken(style_run, tmp_path, caplog):
    data = write_dataset(tmp_path / "data", ["Un bon vin blanc.", *TEXTS[1:3]])
    with caplog.at_level(logging.INFO):
        train(data, tmp_path / "run", 1, base=style_run, language="fr", stages=["prosody"])
    assert "New symbols" in caplog.text
    base, start = Checkpoint.latest(style_run), Checkpoint(tmp_path / "run/checkpoints/step-0")
    old, new = (each.weights()["text_encoder.symbols.weight"] for each in (base, start))
    assert len(new) > len(old)
    assert torch.equal(new[: len(old)], old)
    assert tenuto.say(tmp_path / "run", "Bon vin.").samples.any()
    with pytest.raises(InputError, match="no symbol for"):
        tenuto.say(style_run, "Bon vin.", language="fr")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"joint_epoch": 3, "diff_epoch": 5}, "joint_epoch .* comes before diff_epoch"),
        ({"joint_epoch": 18}, "joint_epoch: 18 is never reached in 18 epochs"),
        ({"stages": ["joint", "tma"]}, "in that order"),
        ({"recipe": "fine_tune"}, "needs a model to start from"),
        ({"crop_frames": 40}, "crop_frames"),
        ({"slm.shortest_crop": 70}, "must not exceed"),
        ({"slm.shortest_text": 5000}, "has no usable text"),
        ({"architecture.upsample_rates": [5, 5]}, "must multiply to 300"),
        ({"pretrained.aligner": "nowhere"}, "there is no model at nowhere"),
    ],
)
def test_impossible_settings_are_refused_before_any_step(dataset, tmp_path, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        train(dataset, tmp_path, 5, settings)
    assert Checkpoint.latest(tmp_path) is None


@pytest.mark.full
def test_clips_too_short_for_the_speech_model_step_are_refused_by_the_rehearsal(
    dataset, tmp_path, monkeypatch
):
    # One epoch shows every clip.
    monkeypatch.setattr("tenuto.engine.loop.rehearsal._WINDOWS_TRIED", 3)
    settings = {"rehearse": True, "slm.shortest_crop": 400, "slm.longest_crop": 500}
    with pytest.raises(InputError, match=r"slm_generator.*clips of over 4\.6 s.*min_len"):
        train(dataset, tmp_path, 1, settings, stages=["joint"])
