"""What a step of each model's default fine-tune asks of a GPU, counted on the simulated card.

python -m benchmarks.cards.simulated [CASE...] [--data DATA] [--steps N]
python -m benchmarks.cards.simulated --tiny --data DATA --steps 140

At full size the card is hollow: it leaves out the arithmetic on large tensors, so only the counts
mean anything. It is the smallest card that the case must fit. `--tiny` has time to show how often a
step still meets a new shape after the first 100.
"""

from benchmarks.cards.cases import CASES, TAKEN_GIGABYTES, fine_tune, for_each_case, parser_for
from tests.gpu.simulated import on_a_card
from tests.gpu.simulated.card import Tally
from tests.gpu.simulated.counting import Counting, summary

_SETTLED_AFTER = 100


class Reporting(Counting):
    def __init__(self, card, title):
        super().__init__(card)
        self._title = title

    def on_stage_end(self, trainer):
        stage, batch = trainer.progress.stage, trainer.settings.batch_size
        steps = self.steps[stage]
        found, late = summary(steps), slice(_SETTLED_AFTER * (len(steps) > _SETTLED_AFTER), None)
        rounds = list(zip([Tally(), *self.between[stage]], steps, strict=True))[late]
        new = sum(any(each.new_shapes for each in both) for both in rounds)
        loading = sum(before.reads.total() for before, _ in rounds) / len(rounds)
        print(
            f"{self._title}, {stage}: {found['operators']} operators, "
            f"at most {found['most_reads']} host reads (and {loading:.1f} between steps), "
            f"new shapes in {new} of the {'last' if late.start else 'first'} {len(rounds)} steps, "
            f"batch {batch} in pieces of {trainer._most_items.get(stage) or batch}, "
            f"{found['peak_bytes'] / 1e9:.2f} GB",
            flush=True,
        )


def _is_of_a_preset(case, options):
    """Piper's methods need a published voice, but its steps are quick on a hollow card."""
    return options.tiny and case.base != "piper"


def measure(name, options):
    case, settings = CASES[name], {"device": "cuda"}
    if is_tiny := _is_of_a_preset(case, options):
        settings |= {"model": case.base, "preset": "tiny"}
    sizes = {"gigabytes": case.gigabytes * 2**30 / 1e9, "taken_gigabytes": TAKEN_GIGABYTES}
    with on_a_card(**sizes) as card:
        card.is_hollow = not is_tiny
        title = f"{name} tiny" if is_tiny else f"{name} on {case.gigabytes} GB"
        arguments = options.data, options.scratch, options.steps, Reporting(card, title)
        fine_tune(case, *arguments, saves=False, settings=settings | {"watch_losses": False})


if __name__ == "__main__":
    parser = parser_for(__doc__, steps=2)
    parser.add_argument("--tiny", action="store_true")
    chosen = parser.parse_args()
    for_each_case(measure, chosen, lambda case: not _is_of_a_preset(case, chosen))
