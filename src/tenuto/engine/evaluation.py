"""Measuring a model without disturbing its training."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from tenuto.engine import randomness
from tenuto.engine.batches import Portion, batches_of
from tenuto.engine.context import Context, counted
from tenuto.engine.media import Audio, Image
from tenuto.engine.precision import Hardware
from tenuto.engine.recipe import Evaluation, Occasion, Recipe, Review
from tenuto.engine.tensors import to_device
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


def review(
    recipe: Recipe, evaluation: Evaluation, hardware: Hardware, occasion: Occasion, seed: int
) -> Review:
    if evaluation.review is None:
        return Review()
    with undisturbed(recipe, hardware, seed):
        found = evaluation.review(occasion)
    if unknown := found.values.keys() - set(evaluation.metrics):
        raise RecipeError(f"The review returned {min(unknown)!r}. Add it to the `metrics`.")
    return found


def evaluate(
    recipe: Recipe, evaluation: Evaluation, hardware: Hardware, step: int, seed: int
) -> tuple[dict[str, float], Mapping[str, Audio | Image]]:
    """Count-weighted means of the metrics, and the media. A flag makes its batch's values NaN."""
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, float] = defaultdict(float)
    with undisturbed(recipe, hardware, seed):
        for batch in batches_of(evaluation.data, Portion(), seed):
            context = Context(to_device(batch, hardware.device), step)
            with hardware.autocast():
                measured = evaluation.measure(context)
            problems = [reason for reason, raised in context.flags.items() if raised]
            if problems:
                logger.warning("Evaluation at step %d: %s", step, "; ".join(problems))
            for name, (loss, count) in counted(measured, recipe.count(batch), "Evaluation").items():
                if name not in evaluation.metrics:
                    raise RecipeError(f"Evaluation returned {name!r}. Add it to its `metrics`.")
                sums[name] += math.nan if problems else float(loss.value) * count
                counts[name] += count
        media = evaluation.media() if evaluation.media else {}
    return {name: total / counts[name] for name, total in sums.items()}, media
