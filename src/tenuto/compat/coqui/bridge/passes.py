"""A model's `train_step` or `optimize` as the engine's phases."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tenuto.compat.coqui.api.model import by_name, present
from tenuto.compat.coqui.api.optimizers import weights_of
from tenuto.compat.coqui.bridge import reporting
from tenuto.compat.coqui.bridge.facade import Facade
from tenuto.compat.coqui.bridge.feed import Batch
from tenuto.compat.coqui.bridge.hooks import Hooks, scalars_of
from tenuto.engine import Context, Phase, PhaseResult
from tenuto.engine.runtime.replay import Moment, changing_buffers
from tenuto.engine.runtime.tensors import map_tensors
from tenuto.errors import InputError


class Passes:
    """Coqui's events and counter go by batches, and the engine's by windows of them.

    Models hand outputs from one optimizer index to the next in attributes of their own. The
    engine runs index 0 over a whole window before index 1, by when only the last batch's are
    left. So the earlier indexes are run again on each batch, with the noise, the buffers and the
    weights that they had the first time.
    """

    def __init__(self, trainer: Facade, hooks: Hooks) -> None:
        self._trainer = trainer
        self._hooks = hooks
        self.open_window([])

    def phases(self) -> list[Phase]:
        names = list(by_name(self._trainer.optimizer))
        if self._hooks.steps_itself:
            return [Phase("optimize", self._optimize, names, steps_itself=True)]
        edit = partial(self._hooks.optional, "before_gradient_clipping")
        return [
            Phase(f"optimizer_{name}", partial(self._train_step, at), [name], edit_gradients=edit)
            for at, name in enumerate(names)
        ]

    def open_window(self, batches: Sequence[Batch]) -> None:
        self._window = batches
        self._unreported: list[Batch] = []
        self._latest: tuple[Batch, int] | None = None
        self._weights_before: dict[int, dict[Tensor, Tensor]] = {}

    def close_window(self, results: Sequence[PhaseResult]) -> tuple[Any, dict[str, float] | None]:
        """Report the batches that are left. Returns the last one's outputs and metrics."""
        (*earlier, last), saves = self._unreported, self.is_checkpoint_due()
        self.open_window([])
        for batch in earlier:
            reporting.report(self._trainer, self._hooks, batch)
        return reporting.report(self._trainer, self._hooks, last, results, saves)

    def is_checkpoint_due(self) -> bool:
        """Whatever falls due inside a window waits for its update."""
        config = self._trainer.config
        return bool(config.save_checkpoints) and any(
            batch.number and reporting.is_due(batch.number, config.save_step)
            for batch in self._window
        )

    def _begin(self, batch: Batch) -> None:
        trainer = self._trainer
        if self._unreported and self._hooks.is_numbered:
            # Its report waits for the other optimizers' losses.
            trainer.total_steps_done += 1
        elif self._unreported:
            reporting.report(trainer, self._hooks, self._unreported.pop())
        batch.number = trainer.total_steps_done
        self._unreported.append(batch)
        trainer.callbacks.fire("on_train_step_start", trainer)
        began = time.monotonic()
        batch.content = trainer.format_batch(batch.content)
        batch.loader_seconds += time.monotonic() - began
        for name, optimizer in by_name(trainer.optimizer).items():
            batch.rates[name] = float(optimizer.param_groups[0]["lr"] or 0)

    @contextmanager
    def _at(self, batch: Batch) -> Iterator[None]:
        if batch.number is None:
            with self._without_autocast():
                self._begin(batch)
        else:
            self._trainer.total_steps_done = batch.number
        began = time.monotonic()
        yield
        batch.step_seconds += time.monotonic() - began

    def _without_autocast(self) -> torch.autocast:
        return torch.autocast(self._hooks.device.type, enabled=False)

    def _optimize(self, context: Context) -> dict[str, Tensor]:
        with self._at(batch := context.batch):
            outputs, losses = self._hooks.pair_from("optimize", batch.content, self._trainer)
        batch.passed = batch.content
        self._record(batch, 0, outputs, losses)
        return {name: torch.as_tensor(value) for name, value in batch.losses[0].items()}

    def _train_step(self, index: int, context: Context) -> dict[str, Tensor] | None:
        trainer, batch = self._trainer, context.batch
        # The engine runs a failed step again, to find where it went wrong.
        is_first_time = index not in batch.losses
        with self._at(batch):
            if index and self._latest != (batch, index - 1):
                self._run_again(batch, index)
            if is_first_time:
                self._remember(batch, index)
            outputs, losses = self._forward(batch, index)
        if losses and "loss" not in losses:
            raise InputError(f"train_step gave {', '.join(losses)}, but no 'loss'. Add their sum.")
        if is_first_time:
            if losses:
                with self._without_autocast():
                    self._hooks.optional("before_backward_pass", losses, trainer.optimizer)
            self._record(batch, index, outputs, losses)
        if not losses or not self._trained_by(index):
            return None
        return {"loss": torch.as_tensor(losses["loss"]).squeeze()}

    def _forward(self, batch: Batch, index: int) -> tuple[Any, Any]:
        if index == 0:
            batch.passed = copy.copy(batch.content)
        self._latest = (batch, index)
        return self._hooks.step("train_step", batch.passed, index)

    def _record(
        self, batch: Batch, index: int, outputs: Any, losses: Mapping[str, Any] | None
    ) -> None:
        batch.losses[index] = scalars_of(losses)
        is_shown = batch is self._window[-1] or reporting.shows_outputs(self._trainer, batch)
        batch.outputs[index] = map_tensors(outputs, Tensor.detach) if is_shown else None

    def _trained_by(self, index: int) -> list[Tensor]:
        optimizer = present(self._trainer.optimizer)[index]
        return [weight for weight in weights_of(optimizer) if weight.requires_grad]

    def _remember(self, batch: Batch, index: int) -> None:
        trainer = self._trainer
        if len(self._window) > 1 and index + 1 < len(by_name(trainer.optimizer)):
            batch.moments[index] = Moment(changing_buffers([trainer.model]), self._hooks.device)
            if index not in self._weights_before:
                trained = self._trained_by(index)
                self._weights_before[index] = {each: each.detach().clone() for each in trained}

    def _run_again(self, batch: Batch, before_index: int) -> None:
        for index in range(before_index):
            with ExitStack() as stack:
                stack.enter_context(batch.moments[index].replayed())
                for updated in reversed(range(index, before_index)):
                    stack.enter_context(_holding(self._weights_before[updated]))
                self._forward(batch, index)


@contextmanager
def _holding(values: Mapping[Tensor, Tensor]) -> Iterator[None]:
    present = {weight: weight.data for weight in values}
    try:
        for weight, value in values.items():
            weight.data = value
        yield
    finally:
        for weight, value in present.items():
            weight.data = value
