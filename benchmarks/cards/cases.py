"""Each model's default fine-tune at full size, and the card that it must fit."""

import argparse
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile

import tenuto
from benchmarks.cards.bases import make_base, speech_model
from benchmarks.metering import in_own_process
from tenuto.engine import Trainer
from tenuto.engine.loop.rehearsal import Rehearsal
from tenuto.engine.storage.saving import Checkpointer
from tenuto.text.sentences import stock_sentences
from tests.support import hum

# Of a card's memory, CUDA's own state and a desktop take about this much.
TAKEN_GIGABYTES = 0.8


@dataclass(frozen=True)
class Case:
    base: str
    gigabytes: int
    settings: dict = field(default_factory=dict)


CASES = {
    "piper": Case("piper", 8),
    "piper-light": Case("piper", 8, {"recipe": "light"}),
    "piper-full": Case("piper", 8, {"recipe": "full"}),
    "kokoro": Case("kokoro", 8),
    "styletts2": Case("styletts2", 12),
    "xtts": Case("xtts", 12),
    "xtts-lora": Case("xtts", 8, {"lora_rank": 16, "activation_checkpointing": True}),
}


def write_clips(folder):
    """Hums as long as their texts would be: 2 to 12 seconds."""
    generator, sentences, rows = np.random.default_rng(0), stock_sentences(), []
    (folder / "wavs").mkdir(parents=True)
    for index in range(64):
        text = " ".join(generator.choice(sentences, 1 + index % 2))
        samples = hum(len(text) / 14, generator.uniform(100, 250))
        samples += generator.normal(0, 0.003, len(samples))
        soundfile.write(folder / f"wavs/{index}.wav", samples, 22050)
        rows.append(f"{index}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows))
    return folder


def fine_tune(case, data, scratch, steps, callback, *, saves, settings=None):
    """`steps` of each stage, unjudged. Without `saves` it writes no checkpoint and no export."""

    def trainer(recipe, *arguments, **options):
        stages = [replace(stage, max_steps=steps, share=1) for stage in recipe.stages]
        return Trainer(replace(recipe, stages=stages), *arguments, **options)

    given = {"quality.share": 0, "evaluate_first": False, "keep_checkpoints": 1}
    given |= dict.fromkeys(("evaluate_every", "checkpoint_every"), 10**5)
    given |= {"steps": 10**5, "minutes": 600, "epochs": None} | case.settings | (settings or {})
    if "preset" not in given:
        given["base"] = str(scratch / case.base)
        given |= {"slm.model": speech_model(scratch)} if case.base == "kokoro" else {}
    with ExitStack() as stack:
        run = Path(tempfile.mkdtemp(dir=scratch))
        stack.callback(shutil.rmtree, run)
        stack.enter_context(patch("tenuto.workflows.training.Trainer", trainer))
        if not saves:
            stack.enter_context(patch.object(Checkpointer, "write", return_value=None))
            stack.enter_context(patch.object(Rehearsal, "_rehearse_files"))
        tenuto.train(data, run, settings=given, callbacks=[callback])


def parser_for(usage, steps):
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default, all")
    parser.add_argument("--data", type=Path, help="by default, generated clips")
    parser.add_argument("--scratch", type=Path, help="keeps the bases for the next time")
    parser.add_argument("--steps", type=int, default=steps, help="of each stage")
    return parser


def for_each_case(measure, options, needs_base=lambda case: True):
    """Calls `measure(name, options)` in a process of its own."""
    with tempfile.TemporaryDirectory() as temporary:
        options.scratch = options.scratch or Path(temporary)
        options.scratch.mkdir(parents=True, exist_ok=True)
        options.data = options.data or write_clips(Path(temporary) / "data")
        for name in options.cases or CASES:
            base = CASES[name].base
            if needs_base(CASES[name]) and not (options.scratch / base).exists():
                in_own_process(make_base, base, options.data, options.scratch)
            in_own_process(measure, name, options)
