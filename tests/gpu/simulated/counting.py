"""What each step of a run asks of the pretend card."""

from collections import defaultdict
from statistics import mean

from tenuto.engine import Callback


class Counting(Callback):
    """`steps` has each stage's tallies, and `phases` those that updated.

    `between` has the tallies of what came before each step but the first, such as loading.
    """

    def __init__(self, card):
        self._card, self.steps, self.phases = card, defaultdict(list), set()
        self.between = defaultdict(list)

    def on_step_start(self, trainer):
        tally, stage = self._card.take_tally(), trainer.progress.stage
        self.between[stage] += [tally] * bool(self.steps[stage])

    def on_step_end(self, trainer, results):
        self.steps[trainer.progress.stage].append(self._card.take_tally())
        self.phases |= {each.phase for each in results if each.outcome == "updated"}


def summary(tallies):
    return {
        "steps": len(tallies),
        "operators": round(mean(each.operators for each in tallies)),
        "most_reads": max(each.reads.total() for each in tallies),
        "readers": sorted({name for each in tallies for name in each.reads}),
        "blocking_uploads": sorted({name for each in tallies for name in each.blocking_uploads}),
        "unpinned_bytes": max(each.unpinned_bytes for each in tallies),
        "peak_bytes": max(each.peak_bytes for each in tallies),
    }
