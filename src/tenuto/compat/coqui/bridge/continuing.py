"""`continue_path`: putting a trainer back where its run stopped."""

from pathlib import Path
from typing import Any

from tenuto.compat.coqui.api.console import logger
from tenuto.compat.coqui.api.model import present
from tenuto.compat.coqui.bridge.session import Session
from tenuto.compat.coqui.bridge.state import Position, rates_in
from tenuto.compat.coqui.checkpoints import pth, restoring
from tenuto.compat.coqui.checkpoints.saving import MARK
from tenuto.errors import InputError


def continue_run(session: Session, best_path: str) -> None:
    """From the engine's newest checkpoint, or from a `.pth` file that is further on."""
    trainer, folder, rates = session.trainer, session.folder.path, session.state.rates
    if own := session.folder.checkpoint_to_resume():
        session.detached_state()[1].restore(own, session.ranks)
        session.source, source = "engine", str(own.path)
    for number, path in pth.newest_first(folder):
        if own and number <= trainer.total_steps_done:
            break
        if content := restoring.read_if_intact(path, "Falling back to the one before."):
            _continue_from(session, path, content)
            session.source, source = "pth", path
            break
    if session.source is None:
        raise pth.NoCheckpointError(
            f"continue_path: {folder} holds no intact checkpoint. Start a new run."
        )
    for name, saved in session.state.rates.items():
        if rates.get(name, saved) != saved:
            raise InputError(
                f"{name}: a continued run takes its rates from its checkpoint. Set it back to "
                f"{saved}, or start a new run from this one with restore_path."
            )
    logger.info(" > Continuing from %s, at step %d", source, trainer.total_steps_done)
    restoring.restore_best_loss(trainer, best_path)


def _continue_from(session: Session, path: str, content: dict[str, Any]) -> None:
    trainer, state = session.trainer, session.state
    step, epoch = restoring.load_into(trainer, path, content)
    if MARK in content:
        state.load_mark(content[MARK])
    else:
        ends_epoch = Path(path).name.startswith(pth.BEST)
        at = Position(epoch + 1, steps=step) if ends_epoch else Position(epoch, 0, None, step + 1)
        state.position, trainer.total_steps_done = at, at.steps
        state.rates = rates_in(content.get("config") or {})
    state.epochs_done, trainer.keep_avg_train = epoch, None
    state.feed.forget_order()
    if not content.get("scheduler"):
        # Coqui's old checkpoints hold the rates, but no schedulers.
        epochs, updates = state.position.epoch, state.position.steps // trainer.grad_accum_steps
        for scheduler in present(trainer.scheduler):
            scheduler.last_epoch = epochs if trainer.config.scheduler_after_epoch else updates
