"""Speed and memory of each model's default fine-tune on a real GPU, from random weights, offline.

python -m benchmarks.cards.real [CASE...] [--whole-card] [--data DATA] [--steps N]

The process is held to the memory of the smallest card that the case must fit, unless
`--whole-card` is given. The second half of each stage is timed.
"""

import time
from collections import defaultdict

import torch

from benchmarks.cards.cases import CASES, TAKEN_GIGABYTES, fine_tune, for_each_case, parser_for
from tenuto.engine import Callback


class Timing(Callback):
    def __init__(self, title):
        self._title, self._ends = title, defaultdict(list)

    def on_stage_start(self, trainer):
        torch.cuda.reset_peak_memory_stats()

    def on_step_end(self, trainer, results):
        assert not any(each.is_fault for each in results), results
        torch.cuda.synchronize()
        self._ends[trainer.progress.stage].append(time.monotonic())

    def on_stage_end(self, trainer):
        stage, batch = trainer.progress.stage, trainer.settings.batch_size
        timed = self._ends[stage][len(self._ends[stage]) // 2 - 1 :]
        print(
            f"{self._title}, {stage}: {(timed[-1] - timed[0]) / (len(timed) - 1):.3f} s a step, "
            f"batch {batch} in pieces of {trainer._most_items[stage] or batch}, "
            f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB",
            flush=True,
        )


def measure(name, options):
    case, card = CASES[name], torch.cuda.get_device_properties(0)
    title = f"{name} on {card.name}"
    if not options.whole_card:
        share = (case.gigabytes * 2**30 - TAKEN_GIGABYTES * 1e9) / card.total_memory
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
        title += f" held to {case.gigabytes} GB"
    how = {"saves": not options.whole_card, "settings": {"device": "cuda"}}
    fine_tune(case, options.data, options.scratch, options.steps, Timing(title), **how)


if __name__ == "__main__":
    parser = parser_for(__doc__, steps=20)
    parser.add_argument("--whole-card", action="store_true")
    for_each_case(measure, parser.parse_args())
