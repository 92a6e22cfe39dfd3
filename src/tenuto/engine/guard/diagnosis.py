"""Finding where a skipped update went wrong, by running its step again without updating."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from tenuto.engine.runtime.progress import Recovery
from tenuto.engine.runtime.tensors import tensors_in
from tenuto.engine.update.micro_batch import Window
from tenuto.engine.update.updater import Updater
from tenuto.errors import listed

logger = logging.getLogger(__name__)

_STRIKES = 2
_MOST_SET_ASIDE = 0.25


@dataclass(frozen=True)
class Diagnosis:
    """`place` is where the first non-finite value appeared. `culprits` fail on their own."""

    items: list[str] = field(default_factory=list)
    place: str | None = None
    culprits: list[str] = field(default_factory=list)


def diagnose(updater: Updater, window: Window, stage_step: int, try_each_item: bool) -> Diagnosis:
    """Nothing is left changed."""
    recipe, batches, dry = updater.recipe, window.batches, updater.dry()

    def fails(tried: Sequence[Any]) -> bool:
        with window.start.replayed():
            return any(each.is_fault for each in dry.step(tried, window.step, stage_step).phases)

    with _watching(recipe.parts) as places:
        fails_again = bool(batches) and fails(batches)
    names = [list(recipe.item_names(batch)) if recipe.item_names else [] for batch in batches]
    culprits = []
    for batch, in_batch in (
        zip(batches, names, strict=True) if fails_again and try_each_item else ()
    ):
        for row, name in enumerate(in_batch):
            alone = batch if len(in_batch) == 1 else recipe.select(batch, [row])
            if alone is not None and fails([alone]):
                culprits.append(name)
    everyone = [name for in_batch in names for name in in_batch]
    return Diagnosis(everyone, places[0] if places and fails_again else None, culprits)


def blame(recovery: Recovery, found: Sequence[Diagnosis], was_healthy: bool, items: float) -> None:
    """Count a strike against each item that failed alone, and set it aside at the second.

    Where every item of a step fails, the model is to blame, unless the step had only one and
    followed a healthy one. `items` is about how many the data has.
    """
    culprits = [name for each in found for name in each.culprits]
    in_step = sum(len(each.items) for each in found)
    if len(culprits) == in_step and not (in_step == 1 and was_healthy):
        return
    for name in dict.fromkeys(culprits):
        recovery.strikes[name] = recovery.strikes.get(name, 0) + 1
        has_room = len(recovery.set_aside) + 1 <= max(_MOST_SET_ASIDE * items, 1)
        if recovery.strikes[name] >= _STRIKES and has_room:
            recovery.set_aside.append(name)
            logger.warning("Set aside %s: it keeps giving non-finite values. Check it.", name)


def explanation(found: Sequence[Diagnosis]) -> str:
    place = next((each.place for each in found if each.place), None)
    culprits = [name for each in found for name in each.culprits]
    items = [name for each in found for name in each.items]
    notes = {
        f"first bad value: {place}": place,
        f"failing alone: {listed(culprits)}": culprits,
        f"in the step: {listed(items, len(items))}": items,
    }
    return "".join(f"; {note}" for note, known in notes.items() if known)


def _is_spoiled(value: Any) -> bool:
    return any(t.is_floating_point() and not t.isfinite().all() for t in tensors_in(value))


@contextmanager
def _watching(parts: Mapping[str, nn.Module]) -> Iterator[list[str]]:
    """Yields a list that gets the first place to hold a non-finite value, forward or backward."""
    places: list[str] = []

    def on_gradient(place: str, gradient: Tensor | None) -> None:
        if not places and _is_spoiled(gradient):
            places.append(place)

    def on_output(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if not places and _is_spoiled(output):
            places.append(f"the {'input' if _is_spoiled(inputs) else 'output'} of {name}")
        for tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                tensor.register_hook(partial(on_gradient, f"the gradient that reaches {name}"))

    with ExitStack() as hooks:
        for part, module in parts.items():
            for name, layer in module.named_modules(prefix=part):
                hooks.enter_context(layer.register_forward_hook(partial(on_output, name)))
            for name, weight in module.named_parameters(prefix=part):
                if weight.requires_grad:
                    on_weight = partial(on_gradient, f"the gradient of {name}")
                    hooks.enter_context(weight.register_hook(on_weight))
        yield places
