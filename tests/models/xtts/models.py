"""Small XTTS models and runs for the tests."""

import shutil

import torch

import tenuto
from tenuto.engine import Checkpoint
from tenuto.engine.runtime.tensors import tensors_in
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import Architecture, Sampling, VoiceSpec
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.models.xtts.training.presets import PRESETS
from tests.peers.noise import stir
from tests.support import QUICK, assert_same_tensors

GREEDY = {"temperature": 0, "seconds_per_character": None}
SMALL = {
    "layers": 1,
    "width": 32,
    "codebook_size": 32,
    "decoder_channels": 32,
    "code_positions": 48,
}
FAST = QUICK | {"evaluate_first": False, "log_every": 1, "segment_frames": 8}


def small_model(languages=("en",), **sizes):
    vocabulary = Vocabulary.blank()
    for language in languages:
        vocabulary = vocabulary.extended(["the thing"] * 8, language, 10)
    architecture = Architecture(**PRESETS["tiny"]["architecture"] | SMALL | sizes)
    spec = VoiceSpec(
        architecture=architecture,
        tokenizer=vocabulary.description,
        sampling=Sampling(repetition_penalty=1.2),
    )
    torch.manual_seed(0)
    return stir(Xtts(spec, ["dvae"]))


def train(data, run, settings=None, **arguments):
    if "base" not in arguments:
        arguments |= {"model": "xtts", "preset": "tiny"}
        settings = {"architecture": SMALL | {"dropout": 0.1}} | (settings or {})
    tenuto.train(data, run, settings=FAST | (settings or {}), **arguments)
    return run


def weights(run, step=None):
    found = Checkpoint.latest(run) if step is None else Checkpoint(run / f"checkpoints/step-{step}")
    return found.weights()


def cut_back(run, copy, step):
    """A copy of `run`, as if it had been killed just after saving `step`."""
    shutil.copytree(run, copy)
    for folder in (copy / "checkpoints").glob("step-*"):
        if int(folder.name.removeprefix("step-")) > step:
            shutil.rmtree(folder)
    assert Checkpoint.latest(copy).step == step
    return copy


def assert_same_end(first, second):
    def state(run):
        saved = Checkpoint.latest(run).training_state()
        return dict(enumerate(tensors_in([saved["optimizers"], saved["ranks"]]))) | weights(run)

    assert_same_tensors(state(first), state(second))
