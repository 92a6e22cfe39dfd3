"""Coqui Trainer's interface on Tenuto's engine. See docs/reference/coqui.md."""

from importlib.util import find_spec

from tenuto.compat.scripts import NEEDS_COQPIT

if find_spec("coqpit") is None:
    raise ModuleNotFoundError(NEEDS_COQPIT, name="coqpit")

from tenuto.compat.coqui.api.config import TrainerArgs, TrainerConfig
from tenuto.compat.coqui.api.model import TrainerModel
from tenuto.compat.coqui.trainer import Trainer

__all__ = ["Trainer", "TrainerArgs", "TrainerConfig", "TrainerModel"]
