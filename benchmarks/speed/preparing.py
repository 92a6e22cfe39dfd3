"""What both sides of a row start from: `python -m benchmarks.speed.preparing ROW DATA SCRATCH`."""

import shutil
import sys
from pathlib import Path

import soundfile
import torch

import tenuto
from benchmarks.cards.bases import make_base
from tenuto.data.corpus import load_corpus
from tenuto.models.interface import TrainingRequest
from tenuto.models.styletts2.training import batch as batches
from tenuto.models.styletts2.training.plan import clip_rules
from tenuto.models.vits.hub import download_piper_voice
from tests.support import run_peer

PUBLISHED = "en_US-ljspeech-medium"


def few_clips(data, listing, folder, count, seconds):
    """The clips nearest in length, so that neither padding nor a sampler's luck decides."""

    def audio(row):
        return data / "wavs" / Path(row.partition("|")[0]).with_suffix(".wav")

    rows = (data / listing).read_text(encoding="utf-8").splitlines()
    rows = sorted(rows, key=lambda row: abs(soundfile.info(audio(row)).duration - seconds))[:count]
    (folder / "wavs").mkdir(parents=True)
    for row in rows:
        shutil.copy(audio(row), folder / "wavs")
    (folder / listing).write_text("\n".join(rows), encoding="utf-8")
    return folder / listing


def xtts_gpt(data, scratch):
    few_clips(data, "metadata.csv", scratch / "clips", 4, 5)
    make_base("xtts", data, scratch)


def styletts2_joint(data, scratch):
    """The package saves its model, and gets the clips as we read them."""
    listing = few_clips(data, "styletts2_list.txt", scratch / "clips", 2, 4)
    run_peer("-m", "benchmarks.speed.styletts2_peer", scratch)
    given = {"device": "cpu", "data": {"audio_root": scratch / "clips/wavs", "validation_clips": 0}}
    rules, settings = clip_rules(
        TrainingRequest(listing, given, tenuto.load_voice(scratch / "model.pth"))
    )
    clips = load_corpus(listing, settings, rules).training
    batch = batches.collate(clips)
    inputs = {"tokens": batch.tokens, "token_counts": batch.token_counts}
    torch.save(inputs | {"waves": list(map(batches.with_margins, clips))}, scratch / "inputs.pt")


def speech(data, scratch):
    published = download_piper_voice(PUBLISHED)
    for suffix in ("", ".json"):
        shutil.copyfile(f"{published}{suffix}", scratch / f"published.onnx{suffix}")
    tenuto.export(published, "piper", scratch / "export")


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
