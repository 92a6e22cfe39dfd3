"""A training process of its own: python -m tests.models.styletts2.worker ranks|killed DATA RUN"""

import os
import signal
import sys
from pathlib import Path

import torch

from tenuto.engine import Callback
from tests.models.styletts2.models import train

# One step in each of the earlier stages, and three in the joint one.
GATES = {"epochs_1st": 2, "tma_epoch": 1, "epochs_2nd": 5, "diff_epoch": 1, "joint_epoch": 2}
KILLED_RUN = {"steps": 7, "settings": GATES | {"checkpoint_every": 5, "log_every": 1}}


class SaveEachRank(Callback):
    def on_run_end(self, trainer):
        weights = torch.nn.ModuleDict(trainer.recipe.parts).state_dict()
        torch.save(weights, run.with_name(f"rank-{os.environ['RANK']}.pt"))


class Die(Callback):
    def on_step_start(self, trainer):
        if trainer.progress.step == 6:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    job, data, run = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if job == "ranks":
        train(data, run, 5, {"batch_size": 1, "grad_accum_steps": 2}, callbacks=[SaveEachRank()])
    else:
        train(data, run, **KILLED_RUN, callbacks=[Die()])
