"""Time and memory of fine-tuning the full-size `libritts` model, from random weights.

    python -m benchmarks.styletts2_steps DATA SCRATCH [--case plain|recomputing] [--crop FRAMES]

Each case is a real run in a process of its own. It needs 15 GB of disk, and 10 GB of memory;
`plain` needs far more at the default crop.
"""

import argparse
import shutil
from collections import Counter
from pathlib import Path

import soundfile
import torch

import tenuto
from benchmarks.metering import Meter, in_own_process
from tenuto.engine.runtime.memory import Activations
from tenuto.files import make_folder
from tenuto.models.styletts2.convert.reference_export import write_reference
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.presets import defaults_from_preset
from tenuto.models.styletts2.spec import VoiceSpec

# It has the shape of WavLM base.
SPEECH_MODEL = "facebook/wav2vec2-base-960h"
SETTINGS = {
    "batch_size": 1,
    "device": "cpu",
    "rehearse": False,
    "evaluate_first": False,
    # Two steps a stage, and every phase in each.
    "epochs_2nd": 3,
    "diff_epoch": 1,
    "joint_epoch": 2,
    "slm.discriminator_every": 1,
    "keep_checkpoints": 1,
}
# Long enough for the speech-model step's longest crop.
SHORTEST_SECONDS = 7


class ActivationMeter(Meter):
    """Also the most bytes, weights aside, that wait for a backward pass at one time."""

    def __init__(self):
        super().__init__()
        self.activations = Counter()

    def on_step_start(self, trainer):
        parts = trainer.recipe.parts.values()
        self._counted = Activations(weight for part in parts for weight in part.parameters())
        self._counting = self._counted.counting()
        self._counting.__enter__()
        super().on_step_start(trainer)

    def on_step_end(self, trainer, results):
        super().on_step_end(trainer, results)
        self._counting.__exit__(None, None, None)
        self.activations |= Counter({trainer.progress.stage: self._counted.peak_bytes})


def make_base(data, scratch):
    sizes = defaults_from_preset("libritts")["architecture"]
    torch.manual_seed(0)
    model = StyleTts2(VoiceSpec(architecture=sizes, speech_model=SPEECH_MODEL))
    write_reference(model, make_folder(scratch / "base"), "random")
    rows = (data / "styletts2_list.txt").read_text(encoding="utf-8").splitlines()
    rows = [f"{data.absolute()}/wavs/{row}" for row in rows]
    long = [row for row in rows if soundfile.info(row.split("|")[0]).duration > SHORTEST_SECONDS]
    shortest = min(rows, key=lambda row: soundfile.info(row.split("|")[0]).duration)
    (scratch / "held-out.txt").write_text(shortest, encoding="utf-8")
    (scratch / "list.txt").write_text("\n".join(long[:2]), encoding="utf-8")


def measure(scratch, case, crop):
    meter, settings = ActivationMeter(), {"activation_checkpointing": case == "recomputing"}
    settings["data.validation"] = scratch / "held-out.txt"
    if crop:
        settings |= dict.fromkeys(("crop_frames", "slm.shortest_crop", "slm.longest_crop"), crop)
    options = {"base": scratch / "base", "settings": SETTINGS | settings, "callbacks": [meter]}
    print(tenuto.train(scratch / "list.txt", scratch / case, **options).updates)
    shutil.rmtree(scratch / case)
    meter.report(case)
    print({stage: f"{size / 1e9:.2f} GB" for stage, size in meter.activations.items()})


def main():
    parser, cases = argparse.ArgumentParser(), ("plain", "recomputing")
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--case", choices=cases, help="default: both")
    parser.add_argument("--crop", type=int, help="in mel frames, for every crop")
    options = parser.parse_args()
    if not (options.scratch / "list.txt").exists():
        in_own_process(make_base, options.data, options.scratch)
    for case in [options.case] if options.case else cases:
        in_own_process(measure, options.scratch, case, options.crop)


if __name__ == "__main__":
    main()
