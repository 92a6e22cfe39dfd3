"""Toys on the simulated card. Each function returns what it saw."""

from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch import nn

from tenuto.engine import Optimizer, Phase, Recipe, Stage
from tests.engine import toys
from tests.gpu.simulated import on_a_card
from tests.gpu.simulated.counting import Counting


def fit(recipe, folder, *callbacks, **settings):
    return toys.fit(recipe, folder, callbacks, **{"device": "cuda", "steps": 2} | settings)


def megabyte_an_item(frozen_megabytes=0):
    """32 items, each of which keeps 1 MB for backward, in small pieces."""
    scale, frozen = nn.Linear(1, 1), nn.Embedding(1 + 250 * frozen_megabytes, 1000)

    def loss(context):
        hidden = scale(context.batch).float().expand(-1, 2500)
        for _ in range(100):
            hidden = hidden.tanh()
        return {"loss": hidden.mean()}

    return Recipe(
        parts={"scale": scale, "frozen": frozen.requires_grad_(False)},
        optimizers={"adam": Optimizer(["scale"], toys.ADAM)},
        stages=[Stage("main", [Phase("fit", loss, ["adam"])])],
        data=[torch.ones(32, 1)],
    )


def most_items(folder, card, frozen_megabytes=0, **settings):
    with on_a_card(**card):
        trainer = fit(megabyte_an_item(frozen_megabytes), folder, rehearse=True, **settings)
    return trainer._most_items["main"]


def with_a_tensor_on_the_cpu(folder):
    with on_a_card():
        fit(toys.slope(lambda weight, _: {"loss": (weight[None] * torch.ones(1)).sum()}), folder)


def reads(folder, of_its_own):
    recipe = toys.slope(lambda weight, _: {"loss": weight * (weight.item() if of_its_own else 1)})
    with on_a_card() as card:
        fit(recipe, folder, counting := Counting(card))
    return counting.steps["main"][-1].reads.total()


def lacking_on_a_mac(dtype):
    with on_a_card(kind="mps") as card:
        torch.linalg.eig(torch.ones(2, 2, dtype=dtype, device="mps").relu())
    return list(card.lacking)


def spills_and_last_share(folder, is_capped):
    uncapped = patch("tenuto.engine.runtime.memory.capped", return_value=nullcontext())
    with on_a_card(gigabytes=0.02, spills=True) as card, nullcontext() if is_capped else uncapped:
        fit(megabyte_an_item(), folder)
    return card.memory.has_spilled, card.memory.share
