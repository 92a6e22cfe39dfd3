"""Small recipes whose right answers can be worked out by plain torch."""

from functools import partial

import torch
from torch import nn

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

SGD = partial(torch.optim.SGD, lr=0.1)
ADAM = partial(torch.optim.Adam, lr=0.01)


def fit(recipe, out, callbacks=(), **settings):
    trainer = Trainer(
        recipe, TrainerSettings(**{"device": "cpu", "rehearse": False} | settings), out, callbacks
    )
    trainer.fit()
    return trainer


def weights(recipe):
    return {
        f"{part}.{name}": tensor.clone()
        for part, module in recipe.parts.items()
        for name, tensor in module.state_dict().items()
    }


def sequences(sizes, seed=0):
    """Micro-batches of `sizes` items, each item a sequence of 1 to 6 frames."""
    generator = torch.Generator().manual_seed(seed)
    batches = []
    for size in sizes:
        lengths = torch.randint(1, 7, (size, 1, 1), generator=generator)
        batch = {name: torch.randn(size, 6, 3, generator=generator) for name in ("noise", "real")}
        batches.append(batch | {"mask": (torch.arange(6)[:, None] < lengths).float()})
    return batches


def joined(batches):
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def count(batch):
    return {"items": len(batch["real"]), "frames": float(batch["mask"].sum())}


def mlp(outputs, *middle):
    return nn.Sequential(nn.Linear(3, 8), *middle, nn.Tanh(), nn.Linear(8, outputs))


def per_frame(values, batch):
    return (values * batch["mask"]).sum() / batch["mask"].sum()


def critic_loss(critic, batch, fake):
    return (critic(batch["real"]) - 1).square().mean() + critic(fake).square().mean()


def generator_losses(critic, batch, fake):
    return (critic(fake) - 1).square().mean(), per_frame((fake - batch["real"]).abs(), batch)


def gan(data, order="alternating", build=SGD, noisy=False, **optimizer_options):
    torch.manual_seed(1)
    generator, critic = mlp(3, *([nn.Dropout(0.3)] if noisy else [])), mlp(1)

    def judge(context):
        return {"loss": critic_loss(critic, context.batch, context["fake"])}

    def fool(context):
        adversarial, distance = generator_losses(critic, context.batch, context["fake"])
        return {"adversarial": adversarial, "distance": Loss(distance, 3.0, per="frames")}

    def measure(context):
        fake = generator(context.batch["noise"] + 0.1 * torch.randn_like(context.batch["noise"]))
        distance = generator_losses(critic, context.batch, fake)[1]
        return {"distance": Loss(distance, per="frames")}

    phases = [
        Phase("critic", judge, ["critic"], reads=["fake"]),
        Phase("generator", fool, ["generator"], uses=["fake"]),
    ]
    parts = {"generator": generator, "critic": critic}
    return Recipe(
        parts=parts,
        optimizers={name: Optimizer([name], build, **optimizer_options) for name in parts},
        stages=[Stage("main", phases, order=order)],
        data=data,
        shared={"fake": Shared(lambda context: generator(context.batch["noise"]), ["generator"])},
        evaluation=Evaluation(sequences([3, 5], seed=9), measure, ["distance"]),
        count=count,
    )


def slope(loss=None, batches=4, **optimizer_options):
    """One weight that starts at 0. By default its gradient is -1, so it sums its learning rates."""
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    loss = loss or (lambda weight, context: {"loss": -weight})
    return Recipe(
        parts={"layer": layer},
        optimizers={"sgd": Optimizer(["layer"], SGD, **optimizer_options)},
        stages=[Stage("main", [Phase("climb", lambda c: loss(layer.weight.sum(), c), ["sgd"])])],
        data=[torch.full((1,), float(index)) for index in range(batches)],
    )


def height(recipe):
    return recipe.parts["layer"].weight.item()
