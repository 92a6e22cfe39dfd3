"""The styletts2 package's joint step at full size. Run as a module, it saves the model."""

import sys
from pathlib import Path

import torch
from munch import munchify

from benchmarks.speed import work
from benchmarks.speed.stopwatch import seconds_of
from tests.peers import styletts2_peer as peer
from tests.peers.noise import choices_at
from tests.peers.styletts2_step_oracle import SPEECH_MODEL, Step, shorten_durations


def full_size():
    config = peer.config_of("Configs/config_ft.yml")
    config["model_params"]["slm"]["model"] = SPEECH_MODEL
    bert = peer.config_of("Utils/PLBERT/config.yml")["model_params"]
    return shorten_durations(peer.build(config, bert)), config, bert


class LearningStep(Step):
    """As in the reference, a backward pass reaches every weight, and some modules then step."""

    def __init__(self, nets, given):
        super().__init__(nets, given)
        self.optimizers = {
            name: torch.optim.AdamW(net.parameters(), 1e-5, (0.0, 0.99), 1e-9, 1e-4)
            for name, net in nets.items()
        }

    def gradients(self, loss, names):
        for optimizer in self.optimizers.values():
            optimizer.zero_grad()
        loss.backward()
        for name in names:
            self.optimizers[name].step()
        return {}


def joint_steps(scratch, watch):
    nets, given = full_size()[0], munchify(torch.load(scratch / "inputs.pt"))
    for name in ("text_aligner", "text_encoder", "predictor", "bert", "bert_encoder", "mpd", "msd"):
        nets[name].train()
    given.crop_frames = crop = work.CROP_FRAMES
    case = munchify({"fraction": work.CHOICES, "slm_crops": (crop, crop), "limit": 5.0})
    case.reference = torch.stack([wave[: 96 * 600] for wave in given.waves])
    step = LearningStep(nets, given)
    for is_timed in (False, True):
        if is_timed:
            watch.start()
        with choices_at(case.fraction):
            step.hear_the_batch(case)
            step.main(case)
            assert step.slm(case)
    watch.stop(seconds_of(scratch / "clips"))


if __name__ == "__main__":
    peer.save(*full_size(), Path(sys.argv[1]), "module.")
