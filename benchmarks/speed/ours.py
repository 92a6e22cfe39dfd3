"""Tenuto's side of each row: `python -m benchmarks.speed.ours ROW DATA SCRATCH`."""

import shutil
import sys
from pathlib import Path

import torch

import tenuto
from benchmarks.speed import work
from benchmarks.speed.stopwatch import BATCH, Stopwatch, seconds_of
from tenuto.engine import Callback
from tenuto.nn.alignment import search_alignment


def an_epoch(data, scratch, watch, preset):
    class Timing(Callback):
        def on_train_epoch_start(self, trainer):
            watch.start()

        def on_step_end(self, trainer, results):
            assert all(each.outcome == "updated" for each in results), results

        def on_train_epoch_end(self, trainer):
            watch.stop(seconds_of(data))

    shutil.rmtree(run := scratch / "run", ignore_errors=True)
    settings = {"batch_size": BATCH, "device": "cpu", "data.validation_clips": 0, "epochs": 1}
    settings |= {"rehearse": False, "evaluate_first": False}
    tenuto.train(data, run, preset=preset, settings=settings, callbacks=[Timing()])


def vits_ljspeech(data, scratch, watch):
    an_epoch(data, scratch, watch, "ljspeech")


def vits_medium(data, scratch, watch):
    an_epoch(data, scratch, watch, "medium")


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
