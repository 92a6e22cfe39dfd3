"""What Coqui scripts rely on, in the form of 0.4 and in that of 0.0.36."""

import json
import math
import re
import sys
import time
from dataclasses import dataclass, field

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader

from tenuto.compat.coqui import Trainer, TrainerArgs, TrainerConfig
from tenuto.compat.coqui.api.callbacks import EVENTS
from tenuto.compat.coqui.api.optimizers import get_scheduler
from tenuto.compat.coqui.checkpoints import pth
from tenuto.errors import InputError
from tests.compat.toys import (
    OwnSteps,
    Recorder,
    Rivals,
    Slope,
    continued,
    fit,
    log_of,
    rows,
    saved,
    scalar,
    trainer_for,
)
from tests.support import metrics, summary

HALVING = {"lr_scheduler": "ExponentialLR", "lr_scheduler_params": {"gamma": 0.5}}
STEP = """on_train_step_start format_batch format_batch_on_device
    train_step before_backward_pass before_gradient_clipping
    train_step before_backward_pass before_gradient_clipping train_log on_train_step_end"""
ORDER = f"""get_criterion get_optimizer get_scheduler on_init_start on_init_end
    on_epoch_start get_data_loader on_train_epoch_start {STEP} on_train_epoch_end
    get_data_loader format_batch format_batch_on_device eval_step eval_step eval_log
    test_run test_log on_epoch_end""".split()


def test_hooks_are_called_in_coquis_order(tmp_path):
    calls, model = [], Rivals()
    model.eval_step = model.train_step
    model.test_run = model.test_log = model.train_log = model.eval_log = lambda *_: {}

    def noted(name, method):
        return lambda *given, **named: (calls.append(name), method(*given, **named))[1]

    for name in set(ORDER):
        setattr(model, name, noted(name, getattr(model, name)))
    fit(model, tmp_path, rows(1))
    assert calls == ORDER


@pytest.mark.parametrize("model", [Slope, Rivals, OwnSteps])
def test_callbacks_fire_once_and_count_batches_under_accumulation(tmp_path, model):
    seen = {event: [] for event in EVENTS}
    callbacks = {
        e: lambda t, e=e: seen[e].append((t.epochs_done, t.total_steps_done)) for e in seen
    }
    fit(
        model(),
        tmp_path,
        rows(1, 2, 3),
        epochs=2,
        args={"grad_accum_steps": 2},
        callbacks=callbacks,
    )
    assert seen == {
        "on_init_start": [(0, 0)],
        "on_init_end": [(0, 0)],
        "on_epoch_start": [(0, 0), (0, 3)],
        "on_train_epoch_start": [(0, 0), (1, 3)],
        "on_train_step_start": [(step // 3, step) for step in range(6)],
        "on_train_step_end": [(step // 3, step + 1) for step in range(6)],
        "on_train_epoch_end": [(0, 3), (1, 6)],
        "on_epoch_end": [(0, 3), (1, 6)],
        "on_keyboard_interrupt": [],
    }


def test_events_reach_the_model_then_criteria_optimizers_and_functions(tmp_path):
    heard, model, criterion = [], Slope(), nn.Identity()
    optimizer = torch.optim.SGD(model.parameters())
    model.get_criterion, model.get_optimizer = lambda: criterion, lambda: optimizer
    for listener in (model, criterion, optimizer):
        listener.on_epoch_end = lambda _, listener=listener: heard.append(listener)
    trainer = fit(model, tmp_path, rows(1), callbacks={"on_epoch_end": heard.append})
    assert heard == [model, criterion, optimizer, trainer]


def test_modes_set_at_the_epochs_start_last_through_an_evaluation(tmp_path):
    model, modes = Slope(), []
    model.frozen = nn.Dropout()
    callbacks = {
        "on_train_epoch_start": lambda _: model.frozen.eval(),
        "on_train_step_start": lambda _: modes.append((model.training, model.frozen.training)),
    }
    trainer = fit(model, tmp_path, rows(1, 1, 1), run_eval_steps=2, callbacks=callbacks)
    assert modes == [(True, False)] * 3
    assert trainer.dashboard_logger.scalars["EvalStats/avg_loss"] == {2: -2, 3: -3}


def test_metric_names(tmp_path):
    one, two = (fit(model, tmp_path, rows(2)) for model in (Slope(), Rivals()))
    times = {"avg_step_time", "avg_loader_time"}
    assert one.keep_avg_train.avg_values.keys() - times == {
        f"avg_{name}" for name in ("loss", "mean", "grad_norm", "current_lr")
    }
    numbered = {f"avg_{n}_{at}" for n in ("loss", "grad_norm", "current_lr") for at in (0, 1)}
    assert two.keep_avg_train.avg_values.keys() - times == {*numbered, "avg_mean", "avg_mean-1"}
    assert (two.keep_avg_eval["avg_loss_0"], two.keep_avg_eval["avg_loss_1"]) == (-24, -4)
    assert two.best_loss["eval_loss"] == -14
    assert metrics(two.output_path, "evaluation")[0]["validation/loss_1"] == -4


def test_the_run_folder_console_and_tensorboard(tmp_path, capsys):
    class Showing(Slope):
        def test_run(self, trainer):
            return {"tone": torch.zeros(1, 100)}

        def test_log(self, outputs, logger, steps):
            logger.test_audios(steps, outputs, 16000)

    options = {"save_step": 2, "save_n_checkpoints": 1, "print_step": 4, "model_param_stats": True}
    own = {"dashboard_logger": None}
    trainer = fit(Showing(), tmp_path, rows(1, 1, 1), epochs=2, keywords=own, **options)
    run = trainer.output_path
    assert re.fullmatch(r"run-\w+-\d\d-\d{4}_\d\d\+\d\d[AP]M-\w{7,}", run.name)
    assert json.loads((run / "config.json").read_text())["save_step"] == 2
    files = saved(run)
    assert list(files) == ["best_model.pth", "best_model_6.pth", "checkpoint_4.pth"]
    assert files["checkpoint_4.pth"].keys() - {"tenuto"} == {
        *("config", "model", "optimizer", "scheduler", "scaler", "step", "epoch", "date"),
        "model_loss",
    }
    markers = [
        "> EPOCH: 1/1",
        "> TRAINING",
        "-- STEP: 1/2 -- GLOBAL_STEP: 4",
        "| > loss: -4.0  (-3.5)",
        "> CHECKPOINT :",
        "> EVALUATION",
        "--> EVAL PERFORMANCE",
        "| > avg_loss: -6.0  (-3.0)",
        "> BEST MODEL :",
    ]
    for text in (capsys.readouterr().err, log_of(trainer)):
        assert re.search(".*".join(map(re.escape, markers)), text, re.DOTALL)
    board = EventAccumulator(str(run)).Reload()
    assert [each.value for each in board.Scalars("TrainIterStats/loss")] == [0, -1, -2, -3, -4, -5]
    assert {"TrainEpochStats/avg_loss", "EvalStats/avg_loss", "layer1-weight/value"} < {
        *board.Tags()["scalars"]
    }
    assert board.Tags()["audio"] == ["TestAudios/tone"]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"save_all_best": True, "save_best_after": 1}, ["", "_2", "_3"]),
        ({"target_loss": "mean", "save_checkpoints": False}, ["", "_1"]),
    ],
)
def test_which_best_models_are_kept(tmp_path, settings, names):
    run = fit(Slope(), tmp_path, rows(1), epochs=3, **settings).output_path
    assert list(saved(run)) == [f"best_model{name}.pth" for name in names]


def test_flags_override_the_script_and_leave_other_fields_alone(tmp_path, monkeypatch):
    @dataclass
    class Config(TrainerConfig):
        sentences: list[list] = field(default_factory=lambda: [["a"], ["b"]])

    flags = "--small_run 2 --coqpit.lr 0.5 --coqpit.epochs=3 --coqpit.grad_clip 9 --own 1"
    monkeypatch.setattr(sys, "argv", ["train.py", *flags.split(), "--contnue_path", "x"])
    config = Config(optimizer="SGD", batch_size=1, run_eval=False, sentences=[["mine"]])
    given = {"train_samples": rows(1, 1, 100), "dashboard_logger": Recorder()}
    trainer = Trainer(TrainerArgs(), config, tmp_path, model=Slope(), **given)
    trainer.fit()
    assert (trainer.model.weight.item(), config.sentences) == (-3, [["mine"]])


def test_a_misspelt_flag_is_pointed_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "--contnue_path", "x"])
    trainer_for(Slope(), tmp_path, rows(1), keywords={"parse_command_line_args": True})
    assert "Did you mean --continue_path?" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        "--use_accelerate true",
        "--overfit_batch true",
        "--use_ddp true --rank 1",
        "--grad_accum_steps 0",
        "--continue_path memory://run",
        "--coqpit.epoch 3",
        "--coqpit.epochs many",
        "--coqpit.distributed_backend mpi",
        "--coqpit.precision fp8 --coqpit.mixed_precision true",
        "--coqpit.dashboard_logger visdom",
        "--coqpit.optimizer Lion",
        "--coqpit.lr_scheduler Sudden",
        "--coqpit.grad_clip 1 2 3",
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(tmp_path, monkeypatch, flags):
    monkeypatch.setattr(sys, "argv", ["train.py", *flags.split()])
    keywords = {"parse_command_line_args": True, "dashboard_logger": None}
    with pytest.raises(InputError, match=flags.split()[0].lstrip("-").removeprefix("coqpit.")):
        trainer_for(Slope(), tmp_path, rows(1), keywords=keywords)
    assert list(tmp_path.iterdir()) == []


def test_an_override_of_the_loop_and_an_unknown_event_are_refused(tmp_path):
    class Own(Trainer):
        def train_step(self, *arguments): ...

    with pytest.raises(InputError, match=r"Own\.train_step"):
        Own(TrainerArgs(), TrainerConfig(), tmp_path, model=Slope())
    with pytest.raises(ValueError, match="on_epoch_done"):
        trainer_for(Slope(), tmp_path, rows(1), callbacks={"on_epoch_done": print})


def test_a_missing_kernel_is_not_taken_for_an_absent_hook(tmp_path):
    class Sparse(Slope):
        def test_run(self, trainer):
            return torch.ones(2).to_sparse().cumsum(0)

    with pytest.raises(NotImplementedError):
        fit(Sparse(), tmp_path, rows(1))


def test_a_model_that_gives_no_loss_skips_that_update(tmp_path):
    class Waiting(Rivals):
        def train_step(self, batch, criterion, index):
            waits = index == 1 and batch["x"] < 5
            return (None, None) if waits else super().train_step(batch, criterion, index)

    trainer = fit(Waiting(), tmp_path, rows(1, 8, 2, 3), args={"grad_accum_steps": 2})
    assert [trainer.model.weight.item(), trainer.model.critic.item()] == [-7, -8]


def test_optimize_owns_the_update_and_nan_is_still_withheld(tmp_path):
    trainer = fit(OwnSteps(), tmp_path, rows(1, math.nan, 2), run_eval=False)
    assert [trainer.model.weight.item(), trainer.model.critic.item()] == [-3, -3]
    assert trainer.keep_avg_train["avg_own_1"] == -1
    assert summary(trainer.output_path)["skipped"] == 1


class Old(nn.Module):
    """The hooks of 0.0.36, with no base class."""

    def __init__(self):
        super().__init__()
        self.weight, self.critic, self.seen = scalar(), scalar(), {}

    def init_for_training(self):
        self.seen["init"] = True

    def get_criterion(self):
        return nn.Identity()

    def get_scheduler(self, optimizer):
        self.seen["optimizer"] = type(optimizer)

    def get_data_loader(self, config, assets, is_eval, samples, verbose, num_gpus, rank=0):
        return DataLoader([(each["x"] * assets["gain"], 0) for each in samples])

    def train_step(self, batch, criterion, optimizer_idx=None):
        return {"at": optimizer_idx}, {"loss": criterion(self.weight * batch[0].mean())}

    eval_step = train_step

    def eval_log(self, batch, outputs, logger, assets, steps):
        self.seen["eval_log"] = (outputs, assets, steps)

    def test_run(self, assets):
        return assets["gain"]

    def test_log(self, outputs, logger, assets, steps):
        self.seen["test_log"] = (outputs, steps)


OLD = {"training_assets": {"gain": 2}}


def test_the_old_form_with_one_optimizer(tmp_path):
    makers = {"get_model": Old, "get_data_samples": lambda config: (rows(1), rows(3))}
    trainer = fit(None, tmp_path, None, epochs=2, keywords=OLD | makers, **HALVING)
    assert (trainer.model.weight.item(), trainer.keep_avg_eval["avg_loss"]) == (-3, -18)
    assert trainer.model.seen == {
        "init": True,
        "optimizer": torch.optim.SGD,
        "eval_log": ({"at": None}, {"gain": 2}, 2),
        "test_log": (2, 2),
    }
    trainer.test(test_samples=rows(5))
    assert trainer.keep_avg_eval["avg_loss"] == -30


def test_the_old_form_gets_a_list_of_outputs(tmp_path):
    class Two(Old):
        def get_optimizer(self):
            return [torch.optim.SGD([self.weight], 1) for _ in range(2)]

    model = fit(Two(), tmp_path, rows(1), keywords=OLD).model
    assert (model.weight.item(), model.seen["eval_log"][0]) == (-4, [{"at": 0}, {"at": 1}])


def test_the_old_optimize_has_a_dict_of_optimizers_whose_schedulers_step(tmp_path):
    class Own(Old):
        def get_optimizer(self):
            return {"main": torch.optim.SGD([self.weight], 1)}

        def optimize(self, batch, trainer):
            outputs, losses = self.train_step(batch, trainer.criterion)
            losses["loss"].backward()
            trainer.optimizer["main"].step()
            trainer.optimizer["main"].zero_grad()
            return outputs, losses

        def eval_step(self, batch, trainer):
            return self.train_step(batch, trainer.criterion)

    run = fit(Own(), tmp_path, rows(1), epochs=2, keywords=OLD, **HALVING).output_path
    trainer = continued(Own(), run, rows(1), keywords=OLD)
    trainer.config.epochs = 3
    trainer.fit()
    assert trainer.model.weight.item() == -2 * (1 + 0.5 + 0.25)


def test_restore_path_takes_the_weights_that_fit_into_a_new_run(tmp_path):
    source = fit(Slope(), tmp_path, rows(5), **HALVING).output_path / "best_model.pth"
    trainer = fit(Rivals(), tmp_path, rows(1), args={"restore_path": str(source)})
    assert [trainer.model.weight.item(), trainer.model.critic.item()] == [-6, -1]
    assert (trainer.total_steps_done, trainer.output_path != source.parent) == (1, True)
    assert "keep their first values: critic" in log_of(trainer)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a readable checkpoint"),
        ({"state": {}}, "not a Coqui checkpoint"),
        ({"model": {"other": torch.ones(1)}}, "no tensor"),
        ({"model": {"weight": torch.tensor(math.nan)}}, "holds NaN"),
        ({"model": {}, "config": Recorder()}, "Unsupported global"),
    ],
)
def test_a_checkpoint_that_cannot_be_restored(tmp_path, content, words):
    path = tmp_path / "model.pth"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match=words):
        trainer_for(Slope(), tmp_path, rows(1), args={"restore_path": str(path)})


@pytest.mark.parametrize("is_old", [False, True])
def test_a_run_that_coqui_began_goes_on_after_its_last_batch(tmp_path, is_old):
    """Coqui numbers a periodic checkpoint by the batch that it has just trained on."""
    model = Slope()
    model.weight.data -= 7
    optimizer = torch.optim.SGD(model.parameters(), 1)
    scheduler = get_scheduler(*HALVING.values(), optimizer)
    optimizer.step()
    scheduler.step()
    config = TrainerConfig(optimizer="SGD", lr=1.0, epochs=3, batch_size=1, **HALVING)
    config.save_json(tmp_path / "config.json")
    if is_old:
        pth.save_checkpoint(config, model, optimizer, None, 3, 1, tmp_path, model_loss=9.0)
    else:
        parts = {"optimizer": [optimizer], "scheduler": [scheduler]}
        pth.save_checkpoint(config, model, tmp_path, current_step=3, epoch=1, **parts)
    trainer = continued(Slope(), tmp_path, rows(1000, 2, 4))
    trainer.fit()
    assert (trainer.model.weight.item(), trainer.total_steps_done) == (-7 - 3 - 1006 / 4, 9)


def test_a_continued_run_refuses_a_new_rate(tmp_path, monkeypatch):
    run = fit(Slope(), tmp_path, rows(1)).output_path
    monkeypatch.setattr(sys, "argv", ["train.py", "--coqpit.lr", "0.1"])
    with pytest.raises(InputError, match="lr: a continued run"):
        continued(Slope(), run, rows(1))


def test_skip_train_epoch_only_evaluates(tmp_path):
    run = fit(Slope(), tmp_path, rows(2), save_step=1).output_path
    trainer = continued(Slope(), run, rows(2), args={"skip_train_epoch": True})
    trainer.fit()
    assert (trainer.keep_avg_eval["avg_loss"], trainer.model.weight.item()) == (-4, -2)


def test_a_scripts_own_loop(tmp_path):
    steps = {"gradual_learning_rates": [(0, 1.0), (2, 0.5)]}
    schedule = {"lr_scheduler": "StepwiseGradualLR", "lr_scheduler_params": steps}
    trainer = trainer_for(Slope(), tmp_path, rows(1), scheduler_after_epoch=False, **schedule)
    trainer.train_epoch()
    results = [trainer.train_step(rows(2)[0], 2, step, time.time()) for step in range(2)]
    assert [losses["loss"] for _, losses in results] == [-2, -6]
    assert (trainer.model.weight.item(), trainer.total_steps_done) == (-4, 3)


def test_the_largest_batch_that_fits(tmp_path):
    class Hungry(Slope):
        def train_step(self, batch, criterion):
            if len(batch["x"]) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().train_step(batch, criterion)

    trainer = trainer_for(Hungry(), tmp_path, rows(*range(8)))
    trainer.fit_with_largest_batch_size(8)
    assert (trainer.config.batch_size, trainer.model.weight.item()) == (2, -14)


class Greedy(Slope):
    """Its first epoch's evaluation runs out of memory at the second batch, and so does its test."""

    def eval_step(self, batch, criterion):
        if self.weight == -3 and batch["x"] == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().eval_step(batch, criterion)

    def test_run(self, trainer):
        self.eval_step(rows(2)[0], None)


def test_training_goes_on_without_an_evaluation_that_lacks_memory(tmp_path):
    trainer = fit(Greedy(), tmp_path, rows(1, 2), epochs=2)
    assert trainer.dashboard_logger.scalars["EvalStats/avg_loss"] == {4: -9}
    assert (trainer.model.weight.item(), trainer.best_loss["eval_loss"]) == (-6, -9)
    assert "Step 2: out of memory, so this evaluation gives nothing" in log_of(trainer)
    assert "Step 2: out of memory, so this test run gives nothing" in log_of(trainer)


def test_a_run_that_only_evaluates_fails_for_lack_of_memory(tmp_path):
    trainer = trainer_for(Greedy(), tmp_path, rows(1, 2), args={"skip_train_epoch": True})
    trainer.model.weight.data -= 3
    with pytest.raises(SystemExit) as stop:
        trainer.fit()
    assert stop.value.code == 3
    assert "Lower eval_batch_size" in log_of(trainer)


def test_profile_fit(tmp_path):
    trainer = trainer_for(Slope(), tmp_path, rows(1, 1, 1), epochs=50)
    profiler = trainer.profile_fit(torch.profiler.profile(), epochs=1, small_run=2)
    assert (profiler.step_num, trainer.model.weight.item()) == (2, -2)


def test_noam_rises_and_then_falls():
    optimizer = torch.optim.SGD([scalar()], 1)
    scheduler, rates = get_scheduler("NoamLR", {"warmup_steps": 4}, optimizer), []
    for _ in range(16):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [rates[at] for at in (0, 3, 15)] == [0.25, 1, 0.5]
