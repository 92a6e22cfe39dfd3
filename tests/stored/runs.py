"""Runs that commit 253d15f left half done, and the losses that it got when it went on with them.

Only that commit may make them:

    git worktree add ../released 253d15f
    PYTHONPATH=../released/src python -m tests.stored.runs

It is given torch's dropout. Its own drew other random numbers, to the same distribution.
"""

import contextlib
import json
import os
import signal
import tarfile
import tempfile
from pathlib import Path

import torch

import tenuto
from tenuto.engine import Callback
from tenuto.errors import TrainingInterruptedError
from tenuto.nn import layers
from tests.support import QUICK, metrics, write_dataset

FOLDER = Path(__file__).parent
WENT_ON = FOLDER / "went_on.json"

_SETTINGS = QUICK | {"learning_rate": 1e-4, "precision": "fp32", "log_every": 1}
_SETTINGS |= {"evaluate_first": False, "keep_checkpoints": 1, "data.validation_clips": 1}
_VITS = {
    "hidden_channels": 8,
    "latent_channels": 8,
    "text_layers": 1,
    "text_feed_forward_channels": 8,
    "duration_channels": 4,
    "decoder_channels": 16,
    "posterior_layers": 1,
    "discriminator_periods": (2,),
}
_STYLETTS2 = {
    "hidden_channels": 8,
    "style_channels": 2,
    "style_encoder_channels": 2,
    "bert_embedding_channels": 4,
    "bert_channels": 8,
    "bert_feed_forward_channels": 8,
    "decoder_channels": 8,
    "decoder_text_channels": 2,
    "vocoder_channels": 8,
    "diffusion_head_channels": 2,
    "aligner_channels": 8,
    "aligner_embedding_channels": 2,
    "pitch_channels": 1,
    "periods": (2,),
    "slm_channels": 1,
}
_XTTS = {
    "layers": 1,
    "width": 16,
    "text_positions": 64,
    "code_positions": 48,
    "codebook_size": 8,
    "code_channels": 2,
    "dvae_channels": 2,
    "decoder_channels": 16,
    "discriminator_periods": (2,),
}
# One step in each of the earlier stages, and three in the joint one.
_GATES = {"epochs_1st": 2, "tma_epoch": 1, "epochs_2nd": 5, "diff_epoch": 1, "joint_epoch": 2}
_FINE_TUNE = {"base": "base/en_US-vits-x_low.onnx", "steps": 10}
# The default rate: under any other, 253d15f left the rate of `rebuild` as it was.
_LIGHT = {"learning_rate": 2e-4, "architecture.discriminator_channels": 4}
# The step at which each is stopped, inside a stage; its arguments; and its own settings.
_RUNS = {
    "vits": (3, {"preset": "tiny", "steps": 6}, {"architecture": _VITS}),
    "vits-fine-tune": (8, _FINE_TUNE, _LIGHT),
    "vits-rebuilding": (4, _FINE_TUNE, _LIGHT | {"architecture.harmonics": 0}),
    "styletts2": (
        5,
        {"model": "styletts2", "preset": "tiny", "steps": 7},
        _GATES | {"architecture": _STYLETTS2},
    ),
    "xtts": (4, {"model": "xtts", "preset": "tiny", "steps": 7}, {"architecture": _XTTS}),
}
# These are large, or name the machine's paths. Earlier checkpoints are left out as well.
_LEFT_OUT = {"report.html", "samples", "tensorboard", "train.log"}


def unpack(name, folder):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def losses_after(step, run):
    """Each loss and learning rate, by step."""
    return {
        str(line["step"]): {
            key: float(f"{value:.6g}")
            for key, value in line.items()
            if key.count("/") == 1 or "/learning_rate/" in key
        }
        for line in metrics(run, "train")
        if line["step"] > step
    }


class _Stop(Callback):
    def __init__(self, step):
        self._step = step

    def on_run_start(self, trainer):
        # XTTS's frozen speaker encoder has a million weights. Of two values each, they compress.
        if encoder := trainer.recipe.parts.get("speaker_encoder"):
            for weight in encoder.parameters():
                weight.data = weight.sign() * weight.abs().mean()

    def on_step_start(self, trainer):
        if trainer.progress.step + 1 == self._step:
            signal.raise_signal(signal.SIGTERM)


def _pack(run, step):
    def anonymous(entry):
        name = Path(entry.name).name
        if name in _LEFT_OUT or (name.startswith("step-") and name != f"step-{step}"):
            return None
        entry.uid = entry.gid = entry.mtime = 0
        entry.uname = entry.gname = ""
        return entry

    with tarfile.open(FOLDER / f"{run}.tar.xz", "w:xz") as archive:
        archive.add(run, filter=anonymous)


def _make(name):
    step, options, own = _RUNS[name]
    with contextlib.suppress(TrainingInterruptedError):
        tenuto.train("data", name, settings=_SETTINGS | own, callbacks=[_Stop(step)], **options)
    _pack(name, step)
    tenuto.train("data", name)
    if name == "vits":
        tenuto.export(name, "piper", "base")
    return losses_after(step, Path(name))


if __name__ == "__main__":
    layers.Dropout.forward = torch.nn.Dropout.forward
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["TENUTO_CACHE"] = "cache"
        write_dataset(Path("data"))
        WENT_ON.write_text(json.dumps({name: _make(name) for name in _RUNS}, indent=1) + "\n")
