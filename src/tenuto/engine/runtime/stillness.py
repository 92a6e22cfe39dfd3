"""Taking the noise out of a step, since no two kinds of device draw the same numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

# Not 0, which would hide a fault in what multiplies the noise.
_NORMAL, _UNIFORM = 0.25, 0.5
_CONSTANTS = {
    **dict.fromkeys(("randn", "randn_like", "normal_"), _NORMAL),
    **dict.fromkeys(("rand", "rand_like", "uniform_"), _UNIFORM),
    # Dropout keeps everything.
    **dict.fromkeys(("bernoulli", "bernoulli_"), 1),
    # The phase of an empty bin of a spectrum is noise too: rounding decides it.
    "angle": _UNIFORM,
}


class _Constants(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, drawn = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if name == "native_dropout":
            values, chance, is_training = args
            kept = values / (1 - chance) if is_training else values.clone()
            return kept, torch.ones_like(drawn[1])
        if name == "randint":
            # The last whole number before the size is the bound.
            return drawn.fill_([each for each in args if isinstance(each, int)][-1] - 1)
        return drawn.fill_(_CONSTANTS[name]) if name in _CONSTANTS else drawn


@contextmanager
def without_noise() -> Iterator[None]:
    """Each of torch's usual draws gives a constant, whatever its device and shape."""
    # Fused attention would draw its dropout out of sight.
    with sdpa_kernel(SDPBackend.MATH), _Constants():  # type: ignore[no-untyped-call]
        yield
