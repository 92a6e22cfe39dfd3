"""After trouble: going back to a checkpoint and changing something, or giving up."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tenuto.engine.guard.health import Trouble
from tenuto.engine.loop.continuing import meet_the_data
from tenuto.engine.runtime.hardware import Hardware
from tenuto.engine.runtime.progress import Recovery
from tenuto.engine.storage.saving import Checkpointer
from tenuto.errors import TrainingFailedError, listed

logger = logging.getLogger(__name__)

# An incident is over once the run is this far past its trouble.
_STEPS_TO_RECOVER = 200


def roll_back(trouble: Trouble, checkpointer: Checkpointer, most_tries: int) -> None:
    """Raises `TrainingFailedError` when the tries are used up."""
    checkpointer.collect(wait=True)
    state = checkpointer.state
    before, recovery = state.progress, state.progress.recovery
    _begin_try(recovery, before.step)
    what = f"At step {before.step}, {trouble.description}"
    earlier_tries = recovery.rollbacks[len(recovery.rollbacks) - recovery.tries + 1 :]
    first_choice = earlier_tries[0]["to_step"] if earlier_tries else None
    limit = trouble.last_healthy_step
    if first_choice and 2 < recovery.tries <= most_tries:
        # Twice was not enough, so that checkpoint may already carry the trouble.
        limit = min(limit, first_choice - 1)
    # Going back further would take a finished model out of the run.
    limit = max(limit, before.course.earlier_end or limit)
    if not checkpointer.go_back(limit):
        message = f"{what}, and no intact checkpoint is left to go back to. {trouble.advice}"
        raise TrainingFailedError(message.strip())
    state.progress = progress = replace(
        state.progress,
        seconds=before.seconds,
        skipped=before.skipped,
        recovery=recovery,
        early_stop=None,
        course=before.course,
    )
    if progress.data_edition != before.data_edition:
        progress.course.outdated_until = min(progress.course.outdated_until, progress.step)
        progress.course.strength = 1.0
        meet_the_data(before.data_edition, state)
    checkpointer.discard_what_follows(spare=first_choice)
    if recovery.tries > most_tries:
        tried = [each["change"] for each in earlier_tries]
        raise _giving_up(checkpointer, what, tried, trouble.advice)
    change = _remedy(recovery, state.hardware)
    state.reseed(checkpointer.ranks)
    steps = {"from_step": before.step, "to_step": progress.step}
    recovery.rollbacks.append({**steps, "reason": trouble.description, "change": change})
    checkpointer.metrics.write("rollback", progress, recovery.rollbacks[-1])
    logger.warning("%s. Rolling back to step %d, with %s.", what, progress.step, change)
    # So that a resume from here knows what has been tried.
    checkpointer.write()


def _giving_up(
    checkpointer: Checkpointer, what: str, tried: Sequence[str], advice: str
) -> TrainingFailedError:
    recovery = checkpointer.state.progress.recovery
    # A resumed run starts from the user's own settings, with all its tries before it.
    recovery.tries, recovery.precision, recovery.rate_factor = 0, None, 1.0
    checkpointer.write()
    good = listed([f"step-{step}" for step in reversed(checkpointer.saved_steps())])
    error = TrainingFailedError(
        f"{what}. Training gave up after {len(tried)} rollbacks"
        + (f" ({'; '.join(tried)})" if tried else "")
        + f". Good checkpoints in {checkpointer.folder.path / 'checkpoints'}: {good}. "
        "Check the clips and layers that train.log names, lower learning_rate, or accept a "
        "rising loss with watch_losses=false; the same command then resumes from the newest."
        + (f" {advice}" if advice else "")
    )
    error.on_every_rank = True
    return error


def _begin_try(recovery: Recovery, step: int) -> None:
    if step > recovery.trouble_step + _STEPS_TO_RECOVER:
        recovery.tries = 0
    recovery.tries += 1
    recovery.trouble_step = max(step, recovery.trouble_step)


def prolong_incident(recovery: Recovery, step: int, last_healthy_step: int) -> None:
    """A fault that is looked for only now and then may be found late, and still be the same."""
    if last_healthy_step <= recovery.trouble_step + _STEPS_TO_RECOVER:
        recovery.trouble_step = max(step, recovery.trouble_step)


def _remedy(recovery: Recovery, hardware: Hardware) -> str:
    """Change the data order first, then also the precision while it can rise, then the rate."""
    recovery.order += 1
    if recovery.tries == 1:
        return "a new data order"
    if safer := hardware.safer_precision():
        recovery.precision = safer
        return f"a new data order, and {safer} for {hardware.precision}"
    recovery.rate_factor /= 2
    return f"a new data order, and {recovery.rate_factor:g} times the learning rate"
