"""A trainer for any number of optimizers. It knows nothing of speech.

Describe training as a `Recipe`, and hand it to a `Trainer`.
"""

from tenuto.engine.batches import EpochBatches
from tenuto.engine.callbacks import Callback
from tenuto.engine.checkpoints import Checkpoint
from tenuto.engine.context import Context
from tenuto.engine.media import Audio, Image
from tenuto.engine.progress import Progress
from tenuto.engine.recipe import Evaluation, Loss, Optimizer, Phase, Recipe, Shared, Stage
from tenuto.engine.settings import TrainerSettings
from tenuto.engine.trainer import Trainer
from tenuto.engine.update import PhaseResult

__all__ = [
    "Audio",
    "Callback",
    "Checkpoint",
    "Context",
    "EpochBatches",
    "Evaluation",
    "Image",
    "Loss",
    "Optimizer",
    "Phase",
    "PhaseResult",
    "Progress",
    "Recipe",
    "Shared",
    "Stage",
    "Trainer",
    "TrainerSettings",
]
