"""Small Coqui models whose right values can be worked out by hand."""

import torch
from torch import nn
from torch.utils.data import DataLoader

from tenuto.compat.coqui import Trainer, TrainerArgs, TrainerConfig, TrainerModel
from tenuto.compat.coqui.api.dashboards import BaseDashboardLogger


class Recorder(BaseDashboardLogger):
    def __init__(self):
        self.scalars = {}

    def add_scalar(self, title, value, step):
        self.scalars.setdefault(title, {})[step] = value


def rows(*values):
    return [{"x": torch.tensor([float(value)])} for value in values]


def scalar(value=0.0):
    return nn.Parameter(torch.tensor(value))


class Slope(TrainerModel):
    """Its gradient is the batch's mean, so SGD at rate 1 subtracts that."""

    shuffle = False

    def __init__(self):
        super().__init__()
        self.weight = scalar()

    def get_data_loader(self, config, *, is_eval, samples, verbose):
        return DataLoader(samples, config.batch_size, shuffle=self.shuffle and not is_eval)

    def train_step(self, batch, criterion):
        mean = batch["x"].mean()
        return {"mean": mean}, {"loss": self.weight * mean, "mean": mean}

    def eval_step(self, *arguments):
        return self.train_step(*arguments)


class Rivals(Slope):
    """The generator is first, and its loss puts a gradient of 10 on the discriminator."""

    def __init__(self):
        super().__init__()
        self.critic = scalar()

    def get_optimizer(self):
        return [torch.optim.SGD([weight], lr=1) for weight in (self.weight, self.critic)]

    def train_step(self, batch, criterion, index):
        mean = batch["x"].mean()
        loss = self.critic * mean if index else self.weight * mean + 10 * self.critic
        return {"mean": mean}, {"loss": loss, "mean": mean}


class Relay(Slope):
    """A GAN that, like Coqui's VITS, makes its fake under index 0 and scores it under index 1."""

    def __init__(self, dropout=0.0, generator_first=False):
        super().__init__()
        del self.weight
        torch.manual_seed(0)
        self.generator = nn.Sequential(nn.Linear(1, 8), nn.Dropout(dropout), nn.Linear(8, 1))
        self.critic = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
        self.players = [self.critic, self.generator][:: -1 if generator_first else 1]

    def get_optimizer(self):
        return [torch.optim.SGD(each.parameters(), 0.05, momentum=0.5) for each in self.players]

    def get_scheduler(self, optimizers):
        return [torch.optim.lr_scheduler.ExponentialLR(each, 0.9) for each in optimizers]

    def train_step(self, batch, criterion, index):
        if index == 0:
            self.fake = self.generator(batch["x"])
        if self.players[index] is self.critic:
            errors = self.critic(self.fake.detach()) ** 2 + (self.critic(-batch["x"]) - 1) ** 2
        else:
            errors = (self.critic(self.fake) - 1) ** 2 + (self.fake + batch["x"]) ** 2
        return {"fake": self.fake}, {"loss": errors.mean()}


def noisy_relay():
    model = Relay(dropout=0.3)
    model.shuffle = True
    return model


class OwnSteps(Rivals):
    def optimize(self, batch, trainer):
        losses = {}
        for index, optimizer in enumerate(trainer.optimizer):
            optimizer.zero_grad()
            losses[f"own_{index}"] = loss = self.train_step(batch, None, index)[1]["loss"]
            self.scaled_backward(loss, trainer)
            optimizer.step()
        return {}, losses


def trainer_for(model, out, data, *, args=None, callbacks=None, keywords=None, **settings):
    """Its dashboard is a Recorder. It evaluates on the training data."""
    defaults = {"optimizer": "SGD", "lr": 1.0, "epochs": 1, "batch_size": 1, "plot_step": 1}
    given = {"dashboard_logger": Recorder(), "parse_command_line_args": False}
    return Trainer(
        TrainerArgs(**(args or {})),
        TrainerConfig(**defaults | settings),
        out,
        model=model,
        train_samples=data,
        eval_samples=data,
        callbacks=callbacks,
        **given | (keywords or {}),
    )


def fit(*arguments, **keywords):
    trainer = trainer_for(*arguments, **keywords)
    trainer.fit()
    return trainer


def continued(model, run, data, *, args=None, **keywords):
    arguments = {"continue_path": str(run)} | (args or {})
    return trainer_for(model, None, data, args=arguments, **keywords)


def saved(run):
    return {path.name: torch.load(path) for path in sorted(run.glob("*.pth"))}


def log_of(trainer):
    return (trainer.output_path / "trainer_0_log.txt").read_text(encoding="utf-8")
