"""A GAN of your own on Tenuto's engine: it learns to draw points from a ring.

python examples/gan.py runs/ring
"""

import logging
import sys
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

from tenuto.engine import (
    Evaluation,
    Loss,
    Optimizer,
    Phase,
    Recipe,
    Shared,
    Stage,
    Trainer,
    TrainerSettings,
)

RADIUS = 2.0


def network(inputs, outputs):
    hidden = [nn.Linear(inputs, 64), nn.LeakyReLU(0.2), nn.Linear(64, 64), nn.LeakyReLU(0.2)]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def ring(points):
    return F.normalize(torch.randn(points, 2)) * RADIUS + 0.05 * torch.randn(points, 2)


def build_recipe():
    generator, critic = network(4, 2), network(2, 1)

    def generate(context):
        return generator(torch.randn(len(context.batch), 4, device=context.batch.device))

    def critic_loss(context):
        return {
            "real": F.softplus(-critic(context.batch)).mean(),
            "fake": F.softplus(critic(context["points"])).mean(),
        }

    def generator_loss(context):
        return {"adversarial": F.softplus(-critic(context["points"])).mean()}

    def measure(context):
        return {"off_ring": Loss((generate(context).norm(dim=1) - RADIUS).abs().mean())}

    adam = partial(torch.optim.Adam, lr=2e-3, betas=(0.5, 0.9))
    phases = [
        # `reads` gives the points detached, and `uses` with their graph.
        Phase("critic", critic_loss, ["critic"], reads=["points"]),
        Phase("generator", generator_loss, ["generator"], uses=["points"]),
    ]
    return Recipe(
        parts={"generator": generator, "critic": critic},
        optimizers={
            "generator": Optimizer(["generator"], adam, clip_norm=10),
            "critic": Optimizer(["critic"], adam),
        },
        shared={"points": Shared(generate, parts=["generator"])},
        stages=[Stage("adversarial", phases, rate=lambda progress: 1 - progress)],
        data=DataLoader(ring(4096), batch_size=64, shuffle=True),
        evaluation=Evaluation([ring(1024)], measure, metrics=["off_ring"]),
    )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.manual_seed(0)
    settings = TrainerSettings(
        steps=1000, grad_accum_steps=2, evaluate_every=250, log_every=250, best_metric="off_ring"
    )
    Trainer(build_recipe(), settings, sys.argv[1]).fit()
