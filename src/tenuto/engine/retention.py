"""Which checkpoints to keep."""

from collections.abc import Collection, Mapping


def steps_to_remove(
    sizes: Mapping[int, int], keep_latest: int, protected: Collection[int | None], budget: float
) -> list[int]:
    """Thin the older checkpoints to a trail whose gaps grow with age, within `budget` bytes.

    `sizes` maps steps to bytes. The latest and the `protected` steps stay whatever the budget.
    """
    kept = sorted(sizes)
    removed: list[int] = []
    while True:
        # The gap that a removal would leave, over its age. The oldest goes only for the budget.
        costs = {
            step: (kept[at + 1] - kept[at - 1]) / (kept[-1] - step) if at else float("inf")
            for at, step in enumerate(kept[:-keep_latest])
            if step not in protected
        }
        if not costs:
            return removed
        cheapest = min(costs, key=costs.__getitem__)
        if costs[cheapest] > 1 and sum(sizes[step] for step in kept) <= budget:
            return removed
        kept.remove(cheapest)
        removed.append(cheapest)
