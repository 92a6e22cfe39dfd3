"""Coqui's arguments and config, with its names and defaults. Coqpit reads the annotations."""

from dataclasses import dataclass, field
from typing import Any

from coqpit import Coqpit


@dataclass
class TrainerArgs(Coqpit):  # type: ignore[misc]
    """Each is also a flag: `--continue_path RUN`."""

    continue_path: str = ""
    restore_path: str = ""
    best_path: str = ""
    use_ddp: bool = False
    use_accelerate: bool = False
    grad_accum_steps: int = 1
    overfit_batch: bool = False
    skip_train_epoch: bool = False
    start_with_eval: bool = False
    small_run: int | None = None
    gpu: int | None = None
    rank: int = 0
    group_id: str = ""


@dataclass
class TrainerConfig(Coqpit):  # type: ignore[misc]
    """Each is also a flag: `--coqpit.epochs 10`. Steps count batches, not updates."""

    output_path: str = "output"
    run_name: str = "run"
    run_description: str = ""
    project_name: str | None = None
    epochs: int = 1000
    batch_size: int = 32
    eval_batch_size: int = 16
    training_seed: int = 54321

    print_step: int = 25
    plot_step: int = 100
    log_model_step: int | None = None
    model_param_stats: bool = False
    dashboard_logger: str = "tensorboard"
    logger_uri: str | None = None
    wandb_entity: str | None = None

    save_step: int = 10000
    save_n_checkpoints: int = 5
    save_checkpoints: bool = True
    save_on_interrupt: bool = True
    save_all_best: bool = False
    save_best_after: int = 0
    target_loss: str | None = None

    run_eval: bool = True
    run_eval_steps: int | None = None
    print_eval: bool = False
    test_delay_epochs: int = 0

    optimizer: str | list[str] | None = None
    optimizer_params: dict[str, Any] | list[dict[str, Any]] = field(default_factory=dict)
    lr: float | list[float] = 0.001
    grad_clip: float | list[float] = 0.0
    lr_scheduler: str | list[str] | None = None
    lr_scheduler_params: dict[str, Any] = field(default_factory=dict)
    scheduler_after_epoch: bool = True

    mixed_precision: bool = False
    precision: str = "fp16"
    use_grad_scaler: bool = False
    allow_tf32: bool = False
    cudnn_enable: bool = True
    cudnn_deterministic: bool = False
    cudnn_benchmark: bool = False

    distributed_backend: str = "nccl"
    distributed_url: str = "tcp://localhost:54321"
