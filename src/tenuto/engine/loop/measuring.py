"""Measuring a model without disturbing its training."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from tenuto.engine.recipe.batches import Portion, batches_of
from tenuto.engine.recipe.context import Context, counted
from tenuto.engine.recipe.declarations import Recipe
from tenuto.engine.recipe.evaluation import Evaluation
from tenuto.engine.recipe.media import Audio, Image
from tenuto.engine.runtime import memory, randomness
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.runtime.tensors import to_device
from tenuto.errors import RecipeError

logger = logging.getLogger(__name__)


@contextmanager
def in_eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    for layer, _ in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def undisturbed(recipe: Recipe, hardware: Hardware, seed: int) -> Iterator[None]:
    with (
        in_eval_mode(recipe.parts.values()),
        randomness.isolated(hardware.device, seed),
        torch.no_grad(),
    ):
        yield


def measure(
    recipe: Recipe, evaluation: Evaluation, hardware: Hardware, step: int, seed: int
) -> tuple[dict[str, float], Mapping[str, Audio | Image]]:
    """Count-weighted means of the metrics, and the media. A flag makes its batch's values NaN.

    A batch that does not fit the memory is split. What still does not fit is left out.
    """
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    left_out = 0
    with undisturbed(recipe, hardware, seed):
        for batch in batches_of(evaluation.data, Portion(), seed):
            waiting = [batch]
            while waiting:
                piece = waiting.pop()
                attempt = partial(_measure_batch, recipe, evaluation, hardware, step, piece)
                if (found := memory.if_it_fits(attempt)) is not None:
                    for name, (value, count) in found.items():
                        sums[name] += value * count
                        counts[name] += count
                elif (items := recipe.items_in(piece)) > 1:
                    waiting += reversed(recipe.split(piece, math.ceil(items / 2)))
                else:
                    left_out += 1
        media = memory.if_it_fits(evaluation.media or dict)
    if left_out:
        logger.warning(
            "Step %d: out of memory on %d of the held-out batches, so this evaluation gives no "
            "means. Hold out shorter items, or free some memory. Training goes on.",
            step,
            left_out,
        )
        # Means over the rest could not be compared with those of other steps.
        sums.clear()
    if media is None:
        logger.warning("Step %d: out of memory, so it has no samples. Training goes on.", step)
    return {name: total / counts[name] for name, total in sums.items()}, media or {}


def _measure_batch(
    recipe: Recipe, evaluation: Evaluation, hardware: Hardware, step: int, batch: Any
) -> dict[str, tuple[float, float]]:
    """Each metric's mean over `batch`, and its count."""
    context = Context(to_device(batch, hardware.device), step)
    with hardware.autocast():
        measured = evaluation.measure(context)
    problems = [reason for reason, raised in context.flags.items() if raised]
    if problems:
        logger.warning("Evaluation at step %d: %s", step, "; ".join(problems))
    found = {}
    for name, (loss, count) in counted(measured, recipe.count(batch), "Evaluation").items():
        if name not in evaluation.metrics:
            raise RecipeError(f"Evaluation returned {name!r}. Add it to its `metrics`.")
        found[name] = math.nan if problems else float(loss.value), count
    return found


def non_finite_in(values: Mapping[str, float], media: Mapping[str, Audio | Image]) -> list[str]:
    sounds = [name for name, item in media.items() if isinstance(item, Audio) and item.is_spoiled]
    return [name for name, value in values.items() if not math.isfinite(value)] + sounds
