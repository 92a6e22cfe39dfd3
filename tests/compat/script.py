"""A script for Coqui's trainer. `SCENARIO OUT` names one function below, and its folder."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from trainer import Trainer
from trainer.torch import DistributedSampler

from tests.compat import toys

RANK = int(os.environ.get("RANK", 0))
DATA = toys.rows(*torch.linspace(-1, 1, 12))


class Sharded(toys.Slope):
    def get_data_loader(self, config, *, is_eval, samples, verbose):
        return DataLoader(samples, sampler=DistributedSampler(samples, shuffle=False))


class SelfStarting(toys.Slope):
    """Like GlowTTS, it sets a weight from its first batch, and gives no loss for that."""

    def train_step(self, batch, criterion):
        if self.weight == 0:
            self.weight.data = batch["x"].mean()
            return None, None
        return super().train_step(batch, criterion)


class WithWorkers(toys.Slope):
    """Its first evaluation is interrupted, as by Ctrl-C."""

    def get_data_loader(self, config, *, is_eval, samples, verbose):
        return DataLoader(samples, num_workers=1)

    def eval_step(self, batch, criterion):
        if batch["x"] == 0:
            signal_the_job(signal.SIGINT)
        return super().eval_step(batch, criterion)


def signal_the_job(number):
    """From outside, and to the whole group, as a terminal or a job scheduler does."""
    command = f"import os; os.killpg({os.getpid()}, {int(number)})"
    subprocess.run([sys.executable, "-c", command], start_new_session=True, check=True)


def signal_at(step, send):
    return {"on_train_step_end": lambda trainer: trainer.total_steps_done == step and send()}


def ranks(out):
    four, two = toys.rows(1, 3, 10, 30), {"grad_accum_steps": 2}
    trainers = {
        "dealt": toys.fit(toys.Slope(), out, four),
        "sharded": toys.fit(Sharded(), out, four),
        "optimize": toys.fit(toys.OwnSteps(), out, four),
        "nan": toys.fit(toys.Slope(), out, toys.rows(1, math.nan, 10, 30), run_eval=False),
        "self-starting": toys.fit(SelfStarting(), out, four, args=two),
        "relay": toys.fit(toys.Relay(), out, DATA, args=two),
        "straight": toys.fit(toys.noisy_relay(), out, DATA, epochs=2),
    }
    stop = signal_at(8, lambda: RANK == 1 and signal.raise_signal(signal.SIGTERM))
    stopped = toys.trainer_for(toys.noisy_relay(), out, DATA, epochs=2, callbacks=stop)
    try:
        stopped.fit()
    except SystemExit as error:
        code = error.code
    trainers["resumed"] = toys.continued(toys.noisy_relay(), stopped.output_path, DATA)
    trainers["resumed"].fit()
    results = {name: trainer.model.state_dict() for name, trainer in trainers.items()}
    results |= {"code": code, "mean": trainers["dealt"].keep_avg_eval["avg_mean"]}
    torch.save(results, out / f"rank-{RANK}.bin")
    sys.exit(7 * RANK)


def job(out):
    assert Trainer is toys.Trainer
    callbacks = signal_at(2, lambda: signal_the_job(signal.SIGTERM))
    callbacks["on_keyboard_interrupt"] = lambda _: print("told of it")
    options = {"callbacks": callbacks, "keywords": {"parse_command_line_args": True}}
    toys.fit(WithWorkers(), out, toys.rows(*range(10)), epochs=2, **options)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
