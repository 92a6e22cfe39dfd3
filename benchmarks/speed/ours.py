"""Tenuto's side of each row: `python -m benchmarks.speed.ours ROW DATA SCRATCH`.

Training runs as under `tenuto train`, which tunes the allocator. `tenuto.train` alone does not.
"""

import shutil
import sys
from pathlib import Path

import torch

import tenuto
from benchmarks.speed import work
from benchmarks.speed.stopwatch import BATCH, Stopwatch, seconds_of
from tenuto.engine import Callback
from tenuto.nn.alignment import search_alignment
from tenuto.nn.cpu import allocator
from tests.peers.noise import choices_at


class Timing(Callback):
    def __init__(self, **events):
        vars(self).update(events)

    def on_step_end(self, trainer, results):
        assert all(each.outcome == "updated" for each in results), results
        self.after_step(trainer.progress.step)

    def after_step(self, step):
        pass


def train(data, scratch, settings, timing, **options):
    shutil.rmtree(run := scratch / "run", ignore_errors=True)
    settings |= {"device": "cpu", "data.validation_clips": 0}
    settings |= {"rehearse": False, "evaluate_first": False}
    with allocator.reusing_freed_memory():
        tenuto.train(data, run, settings=settings, callbacks=[timing], **options)


def an_epoch(data, scratch, watch, preset):
    timing = Timing(
        on_train_epoch_start=lambda _: watch.start(),
        on_train_epoch_end=lambda _: watch.stop(seconds_of(data)),
    )
    train(data, scratch, {"batch_size": BATCH, "epochs": 1}, timing, preset=preset)


def vits_ljspeech(data, scratch, watch):
    an_epoch(data, scratch, watch, "ljspeech")


def vits_medium(data, scratch, watch):
    an_epoch(data, scratch, watch, "medium")


def xtts_gpt(data, scratch, watch):
    steps = work.AfterTheFirstStep(scratch / "clips", watch)
    settings = {"batch_size": work.GPT_BATCH, "epochs": work.GPT_EPOCHS, "clip_norm": None}
    timing = Timing(after_step=lambda _: steps.note_one())
    train(scratch / "clips", scratch, settings, timing, base=scratch / "xtts", stages=["gpt"])


def styletts2_joint(data, scratch, watch):
    clips, crops = scratch / "clips", ("crop_frames", "slm.shortest_crop", "slm.longest_crop")
    settings = dict.fromkeys(crops, work.CROP_FRAMES) | {"data.audio_root": clips / "wavs"}
    settings |= {"batch_size": 2, "slm.batch_share": 1.0, "slm.discriminator_every": 1}
    timing = Timing(
        after_step=lambda step: watch.start() if step == 1 else watch.stop(seconds_of(clips))
    )
    options = {"base": scratch / "model.pth", "stages": ["joint"], "steps": 2}
    with choices_at(work.CHOICES):
        train(clips / "styletts2_list.txt", scratch, settings, timing, **options)


def alignment(data, scratch, watch):
    clips, tokens, frames = work.SHAPE
    scores = work.scores().transpose(1, 2).contiguous()
    counts = torch.full((clips,), tokens), torch.full((clips,), frames)
    search_alignment(scores, *counts)
    watch.start()
    for _ in range(work.SEARCHES):
        search_alignment(scores, *counts).durations()
    watch.stop(work.SEARCHED_SECONDS)


def speech(data, scratch, watch):
    work.speak(next(scratch.glob("export/*.onnx")), watch)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), Stopwatch())
