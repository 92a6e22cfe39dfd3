"""A trainer for any number of optimizers. It knows nothing of speech.

Describe training as a `Recipe`, and hand it to a `Trainer`.
"""

from tenuto.engine.batches import EpochBatches, Portion
from tenuto.engine.callbacks import Callback
from tenuto.engine.checkpoints import Checkpoint
from tenuto.engine.context import Context
from tenuto.engine.media import Audio, Image
from tenuto.engine.progress import Progress
from tenuto.engine.recipe import (
    Evaluation,
    Glance,
    Loss,
    Occasion,
    Optimizer,
    Phase,
    Recipe,
    Review,
    Shared,
    Stage,
    Watch,
)
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.stepping import PhaseResult
from tenuto.engine.trainer import Trainer

__all__ = [
    "Audio",
    "Callback",
    "Checkpoint",
    "Context",
    "EpochBatches",
    "Evaluation",
    "Glance",
    "Image",
    "Loss",
    "Occasion",
    "Optimizer",
    "Phase",
    "PhaseResult",
    "Portion",
    "Progress",
    "Recipe",
    "Review",
    "Shared",
    "Stage",
    "Trainer",
    "TrainerSettings",
    "Watch",
]
