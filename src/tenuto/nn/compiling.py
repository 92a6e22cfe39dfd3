"""`torch.compile` for the passes that learn."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn


def compile_training_passes(layers: Iterable[nn.Module]) -> None:
    """Speech and validation stay uncompiled: their many shapes would each cost a graph.

    A compiled backward pass finds every gradient, wanted or not. So give no discriminator, whose
    weights' gradients the generator's phase now leaves out. Nor give 1-D convolutions over varying
    lengths: torch 2.13 compiles their backward pass anew for each length.
    """
    for layer in layers:
        layer.forward = _compiled_for_learning(layer.forward)


def _compiled_for_learning(forward: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(forward)

    def run(*arguments: Any, **named: Any) -> Any:
        return (compiled if torch.is_grad_enabled() else forward)(*arguments, **named)

    return run
