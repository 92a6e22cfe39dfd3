"""A trainer for any number of optimizers. It knows nothing of speech.

Describe training as a `Recipe`, and hand it to a `Trainer`.
"""

from tenuto.engine.recipe.batches import EpochBatches, Portion
from tenuto.engine.recipe.context import Context, Loss
from tenuto.engine.recipe.declarations import (
    DataChange,
    Optimizer,
    Phase,
    Recipe,
    Shared,
    Stage,
    Watch,
)
from tenuto.engine.recipe.evaluation import Evaluation, Glance, Occasion, Review
from tenuto.engine.recipe.media import Audio, Image
from tenuto.engine.recipe.settings import TrainerSettings
from tenuto.engine.runtime.progress import Progress
from tenuto.engine.storage.checkpoint import Checkpoint
from tenuto.engine.trainer import Callback, Trainer
from tenuto.engine.update.step import PhaseResult

__all__ = [
    "Audio",
    "Callback",
    "Checkpoint",
    "Context",
    "DataChange",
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
