"""Runs in the peers' environment: python -m tests.peers.kokoro_oracle MODEL.pth VOICE.pt SYMBOLS

It leaves the package's speech, and the model as the package would save it, in `theirs`.
"""

import shutil
import sys
from pathlib import Path
from types import ModuleType

import torch

from tests.peers.noise import half_turns_alike, noise_by_shape

# The package's text front end is not installed, and its model does without it.
sys.modules["kokoro.pipeline"] = ModuleType("kokoro.pipeline")
sys.modules["kokoro.pipeline"].KPipeline = None


def run(path, voice, symbols):
    from kokoro import KModel

    model = KModel("hexgrad/Kokoro-82M", str(path.with_name("config.json")), str(path)).eval()
    # The package hides a failed load.
    for name, state in torch.load(path, mmap=True).items():
        getattr(model, name).load_state_dict(state)
    with noise_by_shape(), half_turns_alike():
        spoken = model(symbols, torch.load(voice)[len(symbols) - 1], return_output=True)
    folder = path.with_name("theirs")
    folder.mkdir()
    torch.save({"waveform": spoken.audio, "durations": spoken.pred_dur}, folder / "spoken.pt")
    modules = {
        name: {f"module.{key}": tensor for key, tensor in module.state_dict().items()}
        for name, module in model.named_children()
    }
    torch.save(modules, folder / "kokoro-v1_0.pth")
    shutil.copy(path.with_name("config.json"), folder)


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
