"""Finding where a skipped update went wrong, by running its step again without updating."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from tenuto.engine.replay import Moment
from tenuto.engine.tensors import tensors_in
from tenuto.engine.update import StageUpdater


@dataclass(frozen=True)
class Diagnosis:
    """`place` is where the first non-finite value appeared. `culprits` fail on their own."""

    items: list[str] = field(default_factory=list)
    place: str | None = None
    culprits: list[str] = field(default_factory=list)


def diagnose(
    updater: StageUpdater,
    batches: Sequence[Any],
    start: Moment,
    position: tuple[int, int],
    try_each_item: bool,
) -> Diagnosis:
    """`position` is the step, and the step within its stage. Nothing is left changed."""
    recipe = updater.recipe

    def fails(window: Sequence[Any]) -> bool:
        with start.replayed():
            return any(each.is_fault for each in updater.step(window, *position, None).phases)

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
