"""A pretend GPU, NVIDIA's or Apple's, for a machine that has none.

Tensors stay plain CPU tensors. Each storage is marked as on the card or on the host, `.device`
reports the mark, and a dispatch mode carries it through every operator, forward and backward. So
code takes its GPU branches and computes real values.

It patches torch for the whole process, and its autocast cannot be undone: use a subprocess.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from torch.utils._python_dispatch import _disable_current_modes

from tests.gpu.simulated.autocast import use_the_lists_of_cuda
from tests.gpu.simulated.card import CARD, Card, Specification
from tests.gpu.simulated.patches import replacements


@contextmanager
def on_a_card(**specification):
    """Takes the fields of `Specification`, and yields the `Card`."""
    import torch._dynamo  # noqa: F401  (optimizers import it late, and it must see the real torch)

    from tenuto.nn.alignment import Alignment, cpu, search

    card = Card(Specification(**specification))

    def in_place_of_triton(*inputs):
        with _disable_current_modes():
            found = cpu.search_with_numba(*(each.clone() for each in inputs))
        card.tally.operators += 1
        return Alignment(card.mark(found.unchecked_durations, CARD), card.mark(found.status, CARD))

    use_the_lists_of_cuda()
    with ExitStack() as stack:
        for target, by_name in replacements(card):
            for name, replacement in by_name.items():
                stack.enter_context(patch.object(target, name, replacement, create=True))
        stack.enter_context(patch.object(search, "_cuda_kernel", lambda _: in_place_of_triton))
        yield stack.enter_context(card)
