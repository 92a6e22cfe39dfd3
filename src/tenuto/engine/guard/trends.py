"""Telling a loss that diverges from one that is only noisy."""

from dataclasses import dataclass, field
from statistics import median, quantiles

from tenuto.engine.recipe.declarations import Watch

_BLOCK = 20
_BLOCKS_ABOVE = 3
_FEWEST_USUAL_BLOCKS = 3
_SPREADS = 3
_BLOCKS_KEPT = 128


@dataclass
class Trend:
    """One loss within one stage, as the median and spread of each block of 20 updates.

    Its usual level is the lower quartile over the last three quarters of the stage so far. That
    follows the slow drift of healthy training, and at step 245,000 still remembers step 62,000.
    """

    first_step: int
    values: list[float] = field(default_factory=list)
    # The step that ended the block, its median, and its interquartile range.
    blocks: list[tuple[int, float, float]] = field(default_factory=list)

    def add(self, step: int, value: float) -> bool:
        """Returns whether that completed a block."""
        self.values.append(value)
        if len(self.values) < _BLOCK:
            return False
        low, middle, high = quantiles(self.values)
        self.values = []
        blocks, age = self.blocks, step - self.first_step
        blocks.append((step, middle, high - low))
        # Older blocks are kept evenly spaced, so the history stays small and unbiased.
        newest_usual = len(blocks) - _BLOCKS_ABOVE - 1
        if (
            newest_usual > 0
            and blocks[newest_usual][0] - blocks[newest_usual - 1][0] < age / _BLOCKS_KEPT / 2
        ):
            del blocks[newest_usual]
        while (
            len(blocks) > _BLOCKS_ABOVE + _FEWEST_USUAL_BLOCKS and step - blocks[0][0] > age * 0.75
        ):
            del blocks[0]
        return True

    def _usual_and_margin(self, watch: Watch) -> tuple[float, float] | None:
        earlier = self.blocks[:-_BLOCKS_ABOVE]
        if (
            len(earlier) < _FEWEST_USUAL_BLOCKS
            or self.blocks[-1][0] - self.first_step < watch.after
        ):
            return None
        usual = sorted(level for _, level, _ in earlier)[len(earlier) // 4]
        spread = median(spread for _, _, spread in earlier)
        return usual, max(watch.rise * abs(usual), watch.at_least, _SPREADS * spread)

    def divergence(self, watch: Watch) -> str | None:
        """What happened, if the last three blocks are all too high."""
        if levels := self._usual_and_margin(watch):
            usual, margin = levels
            if all(block[1] > usual + margin for block in self.blocks[-_BLOCKS_ABOVE:]):
                return f"rose from {usual:.3g} to {self.blocks[-1][1]:.3g}"
        return None

    def last_healthy_step(self, watch: Watch) -> int | None:
        """If the loss is clearly raised now, a step from before it began to rise."""
        levels = self._usual_and_margin(watch)
        if levels is None or self.blocks[-1][1] <= levels[0] + levels[1] / 2:
            return None
        usual, margin = levels
        barely_raised = max(step for step, level, _ in self.blocks if level <= usual + margin / 4)
        # A steady rise began a third of this stretch earlier still.
        return barely_raised - (self.blocks[-1][0] - barely_raised) // 2 - _BLOCK
