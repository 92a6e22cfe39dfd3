"""Inject 100 faults into tiny VITS, and compare each run with an undisturbed one.

    python -m benchmarks.faults DATA SCRATCH

All runs continue from one healthy checkpoint. A fault is timed by the steps attempted, not by
the step counter, so one that has passed does not return when the run rolls back.
"""

import logging
import random
import resource
import shutil
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

import tenuto
from tenuto.engine import Callback, Checkpoint
from tenuto.engine.runtime.tensors import map_tensors, tensors_in
from tenuto.errors import TrainingFailedError

SETTINGS = {
    "device": "cpu",
    "batch_size": 2,
    "checkpoint_every": 20,
    "evaluate_every": 1000,
    "rehearse": False,
    "data.max_seconds": 6,
    "data.max_left_out": 0.9,
}
LAYERS = [
    ("text_encoder", "layers.0.attention"),
    ("posterior", "wavenet.gates.1"),
    ("flow", "couplings.2.input"),
    ("durations", "text_net.input"),
    ("decoder", "upsamplers.1"),
    ("discriminator", "judges.1.layers.2"),
]
# A weight that is pushed a little at every step, and by how much.
DRIFTS = {
    "duration": ("durations", "affine.shift", 0.05),
    "kl": ("text_encoder", "to_prior.bias", -0.12),
}


class Death(Exception):
    """Ends the process's run without a save, as a kill would."""


@dataclass
class Fault:
    kind: str
    start: int
    length: float = 1
    target: object = LAYERS[0]
    fired: bool = False


class Injector(Callback):
    def __init__(self, faults, run):
        self.faults, self.attempts, self.undo = faults, 0, ExitStack()
        self.run, self.poisoned_checkpoints, self.losses = run, 0, {}

    def on_step_start(self, trainer):
        self.undo.close()
        self.attempts += 1
        for fault in self.faults:
            if fault.start <= self.attempts < fault.start + fault.length:
                fault.fired = True
                getattr(self, fault.kind)(trainer.recipe.parts, fault.target)

    def on_evaluation_start(self, trainer):
        self.undo.close()

    def on_evaluation_end(self, trainer, metrics):
        self.losses = dict(metrics)

    def on_run_end(self, trainer):
        self.undo.close()

    def on_rollback(self, trainer, reason):
        for fault in self.faults:
            if fault.kind == "slow_divergence" and fault.fired and "skipped" not in reason:
                fault.length = 0

    def on_checkpoint(self, trainer, path):
        saved = Checkpoint(path)
        tensors = tensors_in([saved.weights(), saved.training_state()["optimizers"]])
        self.poisoned_checkpoints += not all(tensor.isfinite().all() for tensor in tensors)

    def _change_output(self, parts, target, change):
        layer = parts[target[0]].get_submodule(target[1])
        hook = layer.register_forward_hook(lambda _, __, output: map_tensors(output, change))
        self.undo.enter_context(hook)

    def nan_activations(self, parts, target):
        self._change_output(parts, target, lambda output: output * torch.nan)

    def fp16_overflow(self, parts, target):
        """Finite factors, whose product only half precision cannot hold."""
        self._change_output(parts, target, lambda output: output * 6e4 * 6e4 / 6e4 / 6e4)

    def infinite_gradient(self, parts, target):
        weight = next(parts[target[0]].get_submodule(target[1]).parameters())
        self.undo.enter_context(weight.register_hook(lambda gradient: gradient + torch.inf))

    def out_of_memory(self, parts, target):
        """The allocator really fails, whenever the decoder has more than one clip."""
        huge = lambda output: torch.empty(2**60) if len(output) > 1 else output  # noqa: E731
        self._change_output(parts, ("decoder", "input"), huge)

    def full_disk(self, parts, target):
        """The kernel refuses every write."""
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        self.undo.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)

    def damaged_checkpoint(self, parts, target):
        newest = Checkpoint.latest(self.run).path / "model.safetensors"
        content = bytearray(newest.read_bytes())
        content[len(content) // 2] ^= 1
        newest.write_bytes(content)
        raise Death

    def slow_divergence(self, parts, target):
        part, name, push = DRIFTS[target]
        parts[part].get_parameter(name).data += push

    lasting_divergence = slow_divergence


def run_with(faults, data, run, steps, **settings):
    """Train to the end, resuming after each death. Returns the injector, and how it ended."""
    injector = Injector(faults, run)
    while True:
        try:
            options = {"preset": "tiny", "steps": steps, "settings": SETTINGS | settings}
            return injector, tenuto.train(data, run, callbacks=[injector], **options)
        except Death:
            continue
        except TrainingFailedError as error:
            return injector, error


def passing_faults(chance, drift):
    kinds = ["nan_activations", "infinite_gradient", "out_of_memory", "damaged_checkpoint"]
    starts = chance.sample(range(5, 200, 25), 6)
    faults = [Fault(k, starts.pop(), target=chance.choice(LAYERS)) for k in kinds]
    faults.append(Fault("full_disk", starts.pop(), 22))
    burst = chance.choice(["nan_activations", "infinite_gradient"])
    faults.append(Fault(burst, starts.pop(), 10, chance.choice(LAYERS)))
    return [*faults, Fault("slow_divergence", chance.randrange(1, 40), float("inf"), drift)]


def overflows(chance):
    half = [layer for layer in LAYERS if layer[0] != "durations"]
    starts = chance.sample(range(20, 80, 4), 7)
    return [Fault("fp16_overflow", start, target=chance.choice(half)) for start in starts]


def objective(losses):
    return 45 * losses["mel"] + losses["kl"] + losses["duration"]


def main(data, scratch):
    logging.getLogger("tenuto").addHandler(logging.NullHandler())
    chance, fired, failures, worst = random.Random(0), Counter(), 0, 0.0
    run_with([], data, scratch / "start", 160)

    def trial(name, faults, steps, precision):
        shutil.copytree(scratch / "start", scratch / name)
        return run_with(faults, data, scratch / name, steps, precision=precision)

    ends = {"fp32": 400, "fp16": 240}
    calm = {name: trial(name, [], steps, name)[0].losses for name, steps in ends.items()}
    print("undisturbed:", calm, flush=True)
    trials = [("fp32", passing_faults(chance, drift)) for drift in [*DRIFTS] * 6]
    trials += [("fp16", overflows(chance)) for _ in range(2)]
    lasting = [Fault("nan_activations", 30, float("inf"), LAYERS[2])]
    lasting += [Fault("lasting_divergence", 10, float("inf"), "duration")]
    trials += [("fp32", [fault]) for fault in lasting]
    for number, (precision, faults) in enumerate(trials):
        injector, end = trial(f"run-{number}", faults, ends[precision], precision)
        fired.update(fault.kind for fault in faults if fault.fired)
        if faults[0] in lasting or isinstance(end, Exception):
            good = faults[0] in lasting and isinstance(end, TrainingFailedError)
            outcome = str(end)[:110]
        else:
            losses, base = injector.losses, calm[precision]
            changes = (losses["mel"] / base["mel"] - 1, objective(losses) / objective(base) - 1)
            worst = max(worst, *map(abs, changes))
            good = max(map(abs, changes)) <= 0.1
            outcome = (
                f"mel {changes[0]:+.1%}, objective {changes[1]:+.1%}, kl {losses['kl']:.2f}, "
                f"duration {losses['duration']:.2f}, rollbacks {len(end.recovery.rollbacks)}"
            )
        failures += not good or injector.poisoned_checkpoints > 0
        verdict = "ok" if good else "MISS"
        print(
            f"run {number} {verdict}: {outcome}; poisoned {injector.poisoned_checkpoints}",
            flush=True,
        )
    print(f"{fired.total()} faults {dict(fired)}; largest change {worst:.1%}; {failures} misses")
    return failures


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])) > 0)
