"""The Trainer, as far as the bridge sees it."""

from typing import Any, Protocol

from tenuto.compat.coqui.api.callbacks import TrainerCallback
from tenuto.compat.coqui.checkpoints.saving import Saveable


class Facade(Saveable, Protocol):
    """Callbacks replace these attributes during a run, and subclasses override these methods.

    So the bridge looks each one up when it needs it, and keeps no copy.
    """

    criterion: Any
    training_assets: Any
    train_samples: Any
    train_loader: Any
    callbacks: TrainerCallback
    c_logger: Any
    dashboard_logger: Any
    grad_accum_steps: int
    log_model_step: int
    skip_train_epoch: bool
    start_with_eval: bool

    def get_train_dataloader(self, samples: Any, /) -> Any: ...
    def format_batch(self, batch: Any) -> Any: ...
    def eval_step(self, batch: Any, step: int) -> tuple[Any, Any]: ...
    def eval_epoch(self) -> None: ...
    def test_run(self) -> None: ...
    def save_checkpoint(self) -> None: ...
    def save_best_model(self) -> None: ...
    def update_training_dashboard_logger(self, batch: Any = None, outputs: Any = None) -> None: ...
