"""What goes wrong in coqui-tts-trainer 0.4.0, each with the right value."""

import math
import os
import signal

import pytest
import torch

from tenuto.compat.coqui.bridge import session
from tests.compat.toys import (
    Relay,
    Rivals,
    Slope,
    continued,
    fit,
    log_of,
    noisy_relay,
    rows,
    saved,
    trainer_for,
)
from tests.support import assert_same_tensors, summary

ELEVEN = rows(*torch.linspace(-1, 1, 11))


@pytest.mark.parametrize("generator_first", [False, True])
def test_two_optimizers_accumulate_to_one_large_batch(tmp_path, generator_first):
    dangling = []

    def look(trainer):
        dangling.extend(w for w in trainer.model.parameters() if w.grad is not None)

    whole, split = (Relay(generator_first=generator_first) for _ in range(2))
    fit(whole, tmp_path, ELEVEN, batch_size=6, epochs=2)
    options = {"args": {"grad_accum_steps": 3}, "callbacks": {"on_train_step_end": look}}
    trainer = fit(split, tmp_path, ELEVEN, batch_size=2, epochs=2, **options)
    torch.testing.assert_close(split.state_dict(), whole.state_dict(), rtol=0, atol=1e-6)
    assert not torch.allclose(split.critic[0].weight, Relay().critic[0].weight, atol=1e-3)
    assert (trainer.total_steps_done, dangling) == (12, [])


def test_each_index_of_a_window_sees_the_same_noisy_outputs(tmp_path):
    seen = {0: {}, 1: {}}

    class Watched(Relay):
        def train_step(self, batch, criterion, index):
            result = super().train_step(batch, criterion, index)
            seen[index].setdefault(batch["x"].item(), self.fake.item())
            return result

    fit(Watched(dropout=0.5), tmp_path, ELEVEN, args={"grad_accum_steps": 4}, run_eval=False)
    assert len(seen[0]) == 11
    assert seen[1] == seen[0]


def test_the_generators_gradient_does_not_leak_into_the_discriminator(tmp_path):
    assert fit(Rivals(), tmp_path, rows(1)).model.critic.item() == -1


def test_one_nan_loss_costs_one_update(tmp_path):
    trainer = fit(Slope(), tmp_path, rows(1, math.nan, 2), save_step=1, run_eval=False)
    weights = {name: each["model"]["weight"] for name, each in saved(trainer.output_path).items()}
    assert weights == {
        "checkpoint_1.pth": -1,
        "checkpoint_2.pth": -3,
        "best_model_3.pth": -3,
        "best_model.pth": -3,
    }
    assert trainer.keep_avg_train["avg_mean"] == 1.5
    assert "skipped optimizer_0: loss loss is nan" in log_of(trainer)


def test_a_nan_gradient_norm_is_logged_as_nan(tmp_path):
    class Root(Slope):
        def train_step(self, batch, criterion):
            return {}, {"loss": (self.weight.square() + batch["x"].mean()).sqrt() + self.weight}

    trainer = fit(Root(), tmp_path, rows(0, 1), grad_clip=5.0)
    norms = trainer.dashboard_logger.scalars["TrainIterStats/grad_norm"]
    assert math.isnan(norms[0])
    assert (norms[1], trainer.model.weight.item()) == (1, -1)


def test_lasting_nan_ends_the_run_with_an_error_and_finite_files(tmp_path):
    trainer = trainer_for(Slope(), tmp_path, rows(1, 1, *[math.nan] * 10), save_step=1)
    with pytest.raises(SystemExit) as stop:
        trainer.fit()
    assert (stop.value.code, summary(trainer.output_path)["status"]) == (3, "failed")
    assert all(each["model"]["weight"].isfinite() for each in saved(trainer.output_path).values())
    assert "Training gave up" in log_of(trainer)


def at_step(number, action):
    return {"on_train_step_end": lambda trainer: trainer.total_steps_done == number and action()}


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def crash():
    raise ZeroDivisionError


@pytest.mark.parametrize(("step", "window"), [(8, 1), (6, 1), (7, 2), (12, 4)])
def test_sigterm_saves_and_resume_equals_an_undisturbed_run(tmp_path, step, window):
    options = {"batch_size": 2, "epochs": 3, "args": {"grad_accum_steps": window}}
    straight = fit(noisy_relay(), tmp_path, ELEVEN, **options)
    first = trainer_for(
        noisy_relay(), tmp_path, ELEVEN, callbacks=at_step(step, terminate), **options
    )
    with pytest.raises(SystemExit) as stop:
        first.fit()
    assert stop.value.code == 143
    checkpoint = saved(first.output_path)[f"checkpoint_{first.total_steps_done}.pth"]
    assert_same_tensors(checkpoint["model"], first.model.state_dict())
    second = continued(noisy_relay(), first.output_path, ELEVEN, **options)
    second.fit()
    assert_same_tensors(second.model.state_dict(), straight.model.state_dict())
    assert second.total_steps_done == 18
    assert second.best_loss == straight.best_loss


def test_resume_after_a_crash_repeats_no_batch(tmp_path):
    data = rows(1, 10, 100, 1000)
    first = trainer_for(Slope(), tmp_path, data, save_step=1, callbacks=at_step(3, crash))
    with pytest.raises(ZeroDivisionError):
        first.fit()
    second = continued(Slope(), first.output_path, data)
    second.fit()
    assert (second.model.weight.item(), second.total_steps_done) == (-1111, 4)


def test_resume_remembers_the_best_loss(tmp_path):
    class Worsening(Slope):
        def eval_step(self, batch, criterion):
            return {}, {"loss": -self.weight}

    run = fit(Worsening(), tmp_path, rows(1), epochs=3, save_step=1).output_path
    trainer = continued(Worsening(), run, rows(1))
    trainer.config.epochs = 5
    trainer.fit()
    assert (trainer.model.weight.item(), trainer.best_loss["eval_loss"]) == (-5, 1)
    assert saved(run)["best_model.pth"]["step"] == 1


def test_a_death_in_the_middle_of_a_save_leaves_no_broken_checkpoint(tmp_path, monkeypatch):
    def save(content, file, whole=torch.save):
        if content["step"] == 2:
            file.write(b"PK half a file")
            crash()
        whole(content, file)

    first = trainer_for(Slope(), tmp_path, rows(1, 10, 100, 1000), save_step=1)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save)
        with pytest.raises(ZeroDivisionError):
            first.fit()
    assert list(saved(first.output_path)) == ["checkpoint_1.pth"]
    # And this is what Coqui's own death leaves.
    (first.output_path / "checkpoint_3.pth").write_bytes(b"PK half a file")
    second = continued(Slope(), first.output_path, first.train_samples)
    second.fit()
    assert second.model.weight.item() == -1111
    assert "checkpoint_3.pth: not a readable checkpoint" in log_of(second)


def test_a_lone_optimizers_scheduler_steps_after_each_epoch(tmp_path):
    halving = {"lr_scheduler": "ExponentialLR", "lr_scheduler_params": {"gamma": 0.5}}
    trainer = fit(Slope(), tmp_path, rows(1, 1), epochs=3, **halving)
    assert trainer.model.weight.item() == -2 * (1 + 0.5 + 0.25)


@pytest.mark.parametrize(("clip", "expected"), [(0.5, [-0.5, -0.5]), ([2, 0], [-2, -8])])
def test_grad_clip_reaches_both_optimizers(tmp_path, clip, expected):
    model = fit(Rivals(), tmp_path, rows(8), grad_clip=clip).model
    assert [model.weight.item(), model.critic.item()] == pytest.approx(expected, 1e-5)


def test_a_short_last_window_has_its_full_weight(tmp_path):
    trainer = fit(Slope(), tmp_path, rows(1, 2, 3, 4, 100), args={"grad_accum_steps": 4})
    assert trainer.model.weight.item() == -(2.5 + 100)
    assert trainer.dashboard_logger.scalars["TrainIterStats/loss"][4] == -250


def test_averages_keep_their_first_value(tmp_path):
    trainer = fit(Slope(), tmp_path, rows(9, 1, 2))
    assert trainer.keep_avg_train["avg_mean"] == trainer.keep_avg_eval["avg_mean"] == 4


def test_each_optimizer_has_its_own_loss_scale(tmp_path, monkeypatch):
    class Overflowing(Rivals):
        def train_step(self, batch, criterion, index):
            loss = (self.critic if index else self.weight).half().float() * (1.5 if index else 0.25)
            return {}, {"loss": loss}

    # A CPU would otherwise take bf16, which needs no scale.
    monkeypatch.setattr(session, "precision_of", lambda config, device: "fp16")
    trainer = fit(Overflowing(), tmp_path, rows(1, 1, 1), mixed_precision=True)
    scalars = trainer.dashboard_logger.scalars
    scales = [scalars[f"TrainIterStats/amp_scaler_{index}"][2] for index in (0, 1)]
    assert scales == [2**16, 2**15]
    assert [trainer.model.weight.item(), trainer.model.critic.item()] == [-0.75, -3]


def test_a_target_loss_without_a_value_yet_is_no_error(tmp_path):
    class Late(Slope):
        def train_step(self, batch, criterion):
            outputs, losses = super().train_step(batch, criterion)
            return outputs, losses | ({"late": 7.0} if self.weight < -2.5 else {})

    trainer = fit(Late(), tmp_path, rows(1, 1), epochs=2, save_step=1, target_loss="late")
    files = saved(trainer.output_path)
    assert files["checkpoint_1.pth"]["model_loss"] == {"train_loss": None, "eval_loss": None}
    assert files["best_model.pth"]["model_loss"] == {"train_loss": 7, "eval_loss": 7}
    assert "target_loss: late has no value" in log_of(trainer)


def test_an_early_exception_keeps_the_run_folder(tmp_path):
    trainer = trainer_for(Slope(), tmp_path, rows(1), callbacks={"on_epoch_start": lambda _: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        trainer.fit()
    assert (trainer.output_path / "config.json").is_file()
    assert "ZeroDivisionError" in (trainer.output_path / "train.log").read_text()


def test_two_optimizers_start_with_eval_and_save_before_the_first_step(tmp_path):
    options = {"args": {"start_with_eval": True}, "target_loss": "loss_1", "epochs": 2}
    saving = {"on_epoch_start": lambda trainer: trainer.save_checkpoint()}
    trainer = fit(Rivals(), tmp_path, rows(2), callbacks=saving, **options)
    assert trainer.dashboard_logger.scalars["EvalStats/avg_loss_1"] == {0: 0, 1: -4}
    assert saved(trainer.output_path)["checkpoint_0.pth"]["model"]["critic"] == 0
    assert trainer.best_loss == {"train_loss": 0, "eval_loss": -4}
