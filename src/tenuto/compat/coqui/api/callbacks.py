"""Coqui's callbacks."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tenuto.compat.coqui.api.model import by_name
from tenuto.errors import InputError

EVENTS = (
    "on_init_start",
    "on_init_end",
    "on_epoch_start",
    "on_epoch_end",
    "on_train_epoch_start",
    "on_train_epoch_end",
    "on_train_step_start",
    "on_train_step_end",
    "on_keyboard_interrupt",
)


class UnknownCallbackError(InputError, ValueError):
    """Also a ValueError, which is what Coqui raises."""


class TrainerCallback:
    """As in Coqui, `callbacks_<event>` lists an event's functions, and `<event>` fires it."""

    def __init__(self) -> None:
        for event in EVENTS:
            setattr(self, f"callbacks_{event}", [])
            setattr(self, event, partial(self.fire, event))

    def parse_callbacks_dict(self, callbacks_dict: Mapping[str, Callable[[Any], Any]]) -> None:
        for event, function in callbacks_dict.items():
            if event not in EVENTS:
                raise UnknownCallbackError(
                    f"callbacks: {event!r} is no event. Choose from: {', '.join(EVENTS)}."
                )
            getattr(self, f"callbacks_{event}").append(function)

    def fire(self, event: str, trainer: Any) -> None:
        helpers = [*by_name(trainer.criterion).values(), *by_name(trainer.optimizer).values()]
        for listener in (trainer.model, *helpers):
            if method := getattr(listener, event, None):
                method(trainer)
        for function in getattr(self, f"callbacks_{event}"):
            function(trainer)
