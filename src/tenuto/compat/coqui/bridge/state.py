"""Where a Coqui run stands, in Coqui's terms. The engine saves it with each of its checkpoints."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tenuto.compat.coqui.api.averages import KeepAverage
from tenuto.compat.coqui.api.model import present
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.coqui.bridge.feed import Feed
from tenuto.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Position:
    """After the last update: `batch` of the `batches` of `epoch` are done, and `steps` in all.

    `batches` is None in a checkpoint by Coqui, which does not say where in its epoch it is.
    """

    epoch: int = 0
    batch: int = 0
    batches: int | None = 0
    steps: int = 0


def rates_in(config: Mapping[str, Any]) -> dict[str, Any]:
    rates = {name: config[name] for name in config if re.fullmatch("lr(_gen|_disc)?", name)}
    return dict(json.loads(json.dumps(rates)))


class RunState:
    def __init__(self, trainer: Facade, feed: Feed, steps_itself: bool) -> None:
        self._trainer = trainer
        self._steps_itself = steps_itself
        self.feed = feed
        self.position = Position()
        self.epochs_done = 0
        self.rates = rates_in(trainer.config.to_dict())

    def mark(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "position": asdict(self.position), "rates": self.rates}

    def load_mark(self, mark: Mapping[str, Any]) -> None:
        if mark["version"] > FORMAT_VERSION:
            raise InputError("continue_path: a newer Tenuto saved this run. Upgrade Tenuto.")
        self.position, self.rates = Position(**mark["position"]), mark["rates"]
        self._trainer.total_steps_done = self.position.steps

    def _model_owned(self) -> list[Any]:
        """What a model with its own `optimize` steps, and the engine therefore does not hold."""
        trainer = self._trainer
        return [trainer.scaler, *present(trainer.scheduler)] if self._steps_itself else []

    def state_dict(self) -> dict[str, Any]:
        averages = self._trainer.keep_avg_train
        return self.mark() | {
            "epochs_done": self.epochs_done,
            "averages": None if averages is None else [averages.avg_values, averages.iters],
            "feed": self.feed.state_dict(),
            "model_owned": [each and each.state_dict() for each in self._model_owned()],
        }

    def load_state_dict(self, state: dict[str, Any], /) -> None:
        self.load_mark(state)
        self.epochs_done = state["epochs_done"]
        self._trainer.keep_avg_train = averages = KeepAverage()
        if state["averages"]:
            averages.avg_values, averages.iters = state["averages"]
        self.feed.load_state_dict(state["feed"])
        if len(owned := self._model_owned()) != len(state["model_owned"]):
            raise InputError("A scheduler was added or removed since the run began. Undo that.")
        for each, saved in zip(owned, state["model_owned"], strict=True):
            if each and saved:
                each.load_state_dict(saved)
