"""The first losses of each model's `tiny` preset, stored so that a refactoring cannot move them.

After a change that is meant to move them: python -m tests.models.curves
"""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

import tenuto
from tenuto.models.styletts2.training.kokoro import warping
from tests.support import QUICK, metrics, write_dataset

STEPS = 20
STORED = Path(__file__).with_suffix(".json")
# At the presets' own rates, 20 steps grow one CPU's rounding to 30% of a loss.
_SETTINGS = QUICK | {"learning_rate": 1e-4, "precision": "fp32"}
_SETTINGS |= {"log_every": 1, "evaluate_first": False}
RUNS = {
    "vits": {"preset": "tiny"},
    "vits-revoice": {"settings": {"architecture.revoicer_channels": 32}},
    "vits-light": {"settings": {"recipe": "light"}},
    "styletts2": {"model": "styletts2", "preset": "tiny"},
    "kokoro": {"model": "kokoro", "preset": "tiny"},
    "xtts": {"model": "xtts", "preset": "tiny"},
}


def _straight(sound_map, hidden, sound, is_quiet):
    """Kokoro's random weights match a hum nowhere, so a CPU's rounding would choose the path."""
    return torch.arange(len(sound))


@patch.object(warping, "path_through", _straight)
def curves_of(name, data, runs):
    """Each loss's value at each step at which it has one. It trains in `runs / name`."""
    options = dict(RUNS[name])
    if "preset" not in options:
        options["base"] = runs / f"base-of-{name}"
        tenuto.train(data, options["base"], preset="tiny", steps=1, settings=_SETTINGS)
    settings = _SETTINGS | options.pop("settings", {})
    tenuto.train(data, runs / name, steps=STEPS, settings=settings, **options)
    curves = {}
    for line in metrics(runs / name, "train"):
        for key, value in line.items():
            if key.count("/") == 1 or "/learning_rate/" in key:
                curves.setdefault(key, {})[str(line["step"])] = float(f"{value:.6g}")
    return curves


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data = write_dataset(Path(scratch, "data"))
        found = {name: curves_of(name, data, Path(scratch)) for name in RUNS}
    rows = [
        f'  "{name} {key}": {json.dumps(curve)}'
        for name, curves in found.items()
        for key, curve in curves.items()
    ]
    STORED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
