"""Coqui's `Trainer`: its attributes and methods. The training is the engine's."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partialmethod
from typing import Any

import torch
from torch import nn

from tenuto.compat.coqui import startup
from tenuto.compat.coqui.api.averages import KeepAverage
from tenuto.compat.coqui.api.callbacks import TrainerCallback
from tenuto.compat.coqui.api.config import TrainerArgs
from tenuto.compat.coqui.api.console import ConsoleLogger, log_to, logger
from tenuto.compat.coqui.api.dashboards import DummyLogger
from tenuto.compat.coqui.api.files import Place
from tenuto.compat.coqui.api.model import by_name, present
from tenuto.compat.coqui.api.optimizers import weights_of
from tenuto.compat.coqui.api.services import logger_factory
from tenuto.compat.coqui.api.utilities import count_parameters
from tenuto.compat.coqui.bridge import optimizers
from tenuto.compat.coqui.bridge.continuing import continue_run
from tenuto.compat.coqui.bridge.epochs import Epochs
from tenuto.compat.coqui.bridge.evaluation import Evaluator
from tenuto.compat.coqui.bridge.feed import Batch
from tenuto.compat.coqui.bridge.hooks import Hooks, has_old_form
from tenuto.compat.coqui.bridge.session import Session, precision_of
from tenuto.compat.coqui.bridge.sharding import FirstBatches
from tenuto.compat.coqui.bridge.state import Position
from tenuto.compat.coqui.checkpoints import restoring, saving
from tenuto.engine.runtime import launching, memory
from tenuto.engine.storage.folder import RunFolder
from tenuto.errors import InputError, TenutoError, TrainingInterruptedError
from tenuto.shell import quoted


def _call_with_config(function: Callable[..., Any], config: Any) -> Any:
    return function(config) if inspect.signature(function).parameters else function()


class Trainer:
    """Takes the arguments of Coqui's 0.0.36, in its order, which include those of 0.4."""

    use_apex = use_accelerate = overfit_batch = False

    def __init__(
        self,
        args: TrainerArgs,
        config: Any,
        output_path: Place | None = None,
        c_logger: Any = None,
        dashboard_logger: Any = None,
        model: Any = None,
        get_model: Callable[..., Any] | None = None,
        get_data_samples: Callable[..., Any] | None = None,
        train_samples: Any = None,
        eval_samples: Any = None,
        test_samples: Any = None,
        train_loader: Any = None,
        eval_loader: Any = None,
        training_assets: Mapping[str, Any] | None = None,
        parse_command_line_args: bool = True,
        callbacks: Mapping[str, Callable[["Trainer"], Any]] | None = None,
        gpu: int | None = None,
    ) -> None:
        log_to(None)
        startup.refuse_overrides(type(self), Trainer)
        if model is None and get_model is None:
            raise InputError("model: the Trainer needs one. Give model, or get_model.")
        self.args, self.config = args, config
        self.callbacks = TrainerCallback()
        self.callbacks.parse_callbacks_dict(callbacks or {})
        startup.apply_flags(args, config, parse_command_line_args)
        self._ranks = ranks = launching.join()
        startup.refuse_unsupported(args, config, ranks, dashboard_logger is not None)
        self.device = startup.device_for(gpu if args.gpu is None else args.gpu, ranks)
        startup.set_up_torch(config)
        self._take_settings()

        if train_samples is None and get_data_samples is not None:
            train_samples, eval_samples, *more = _call_with_config(get_data_samples, config)
            test_samples = more[0] if more else test_samples
        self.train_samples, self.eval_samples = train_samples, eval_samples
        self.test_samples = test_samples
        self.train_loader, self.eval_loader = train_loader, eval_loader
        self.test_loader: Any = None
        self.training_assets = {} if training_assets is None else training_assets
        self.setup_small_run(args.small_run)
        self.model = _call_with_config(get_model, config) if get_model and model is None else model
        self._hooks = Hooks(self, has_old_form(self.model, bool(training_assets)), self.device)
        self._build_training_parts()

        path = startup.folder_for(args, config, output_path, ranks)
        self.output_path: Any = str(path) if self._hooks.old_form else path
        self._session = Session(self, self._hooks, RunFolder(path, ranks.is_first), ranks)
        self._evaluator = Evaluator(self._session)
        self.c_logger = ConsoleLogger() if c_logger is None else c_logger
        with self._session.in_folder():
            self.dashboard_logger: Any = DummyLogger()
            if ranks.is_first:
                self.dashboard_logger = dashboard_logger or logger_factory(config, path)
            self._begin()

    def _take_settings(self) -> None:
        args, config, size = self.args, self.config, self._ranks.size
        args.rank, args.use_ddp = self._ranks.rank, size > 1
        self.use_cuda, self.use_pt_ddp = self.device.type == "cuda", size > 1
        self.num_gpus = size if size > 1 else int(self.use_cuda)
        self.continue_run = bool(args.continue_path)
        self.grad_accum_steps = args.grad_accum_steps
        self.skip_train_epoch = args.skip_train_epoch
        self.start_with_eval = args.start_with_eval and config.run_eval
        self.log_model_step = config.log_model_step or config.save_step
        in_fp16 = config.mixed_precision and config.precision == "fp16"
        self.use_amp_scaler = self.use_cuda if in_fp16 else config.use_grad_scaler
        self.scaler = torch.amp.GradScaler(self.device.type) if self.use_amp_scaler else None
        self.total_steps_done = self.restore_step = self.restore_epoch = 0
        self.best_loss: dict[str, Any] = {"train_loss": math.inf}
        self.best_loss["eval_loss"] = math.inf if config.run_eval else None
        self.keep_avg_train: KeepAverage | None = None
        self.keep_avg_eval: KeepAverage | None = None

    def _build_training_parts(self) -> None:
        if self._hooks.old_form:
            self._hooks.optional("init_for_training")
        self.criterion = self.get_criterion()
        for module in (self.model, *present(self.criterion)):
            if isinstance(module, nn.Module):
                module.to(self.device)
        self.optimizer = self.get_optimizer()
        self.scheduler = self.get_scheduler()
        count = len(by_name(self.optimizer))
        if not self._hooks.old_form and len(self.criterion) < count:
            self.criterion = optimizers.for_each("get_criterion", self.criterion, count)
        optimizers.adopted_optimizers(self, self._hooks)

    def _begin(self) -> None:
        args, ranks = self.args, self._ranks
        if not args.continue_path:
            self._write_config()
        self.callbacks.fire("on_init_start", self)
        with ranks.together("restore"):
            if args.continue_path:
                continue_run(self._session, args.best_path)
                self.restore_step, self.restore_epoch = self.total_steps_done, self.epochs_done
                self._write_config()
            elif args.restore_path:
                restoring.restore_weights(self.model, self.config, str(args.restore_path))
        precision = precision_of(self.config, self.device)
        logger.info(" > Tenuto's engine, on %d x %s in %s", ranks.size, self.device.type, precision)
        logger.info(" > Model has %d parameters", count_parameters(self.model))
        self.callbacks.fire("on_init_end", self)
        self.dashboard_logger.add_config(self.config)
        self.save_training_script()

    def _write_config(self) -> None:
        if self._ranks.is_first:
            startup.write_config(self.config, self.args.restore_path, self.output_path)

    def save_training_script(self) -> None:
        if self._ranks.is_first:
            startup.keep_script(self.output_path, self.dashboard_logger)

    @property
    def epochs_done(self) -> int:
        """As in Coqui, the number of the latest epoch to have begun."""
        return self._session.state.epochs_done

    @epochs_done.setter
    def epochs_done(self, epoch: int) -> None:
        state = self._session.state
        state.epochs_done = epoch
        if not self._session.running:
            state.position = Position(epoch, steps=self.total_steps_done)
            state.feed.forget_order()

    # The old form passes the model and the config to these.

    def get_criterion(self, *_: Any) -> Any:
        criterion = self._hooks.optional("get_criterion", otherwise=None)
        return criterion if self._hooks.old_form or isinstance(criterion, list) else [criterion]

    def get_optimizer(self, *_: Any) -> Any:
        return optimizers.build_optimizers(self, self._hooks)

    def get_scheduler(self, *_: Any) -> Any:
        return optimizers.build_schedulers(self, self._hooks)

    def get_lr(self, *_: Any) -> Any:
        rates = optimizers.learning_rates(self, self._hooks)
        count = len(by_name(self.optimizer))
        return rates if self._hooks.old_form else optimizers.for_each("lr", rates, count)

    master_params = staticmethod(weights_of)

    def setup_small_run(self, small_run: int | None = None) -> None:
        self._small_run = small_run
        if small_run is None:
            return
        logger.info(" > A small run, of %d samples", small_run)
        for split in ("train", "eval", "test"):
            if (samples := getattr(self, f"{split}_samples")) is not None:
                setattr(self, f"{split}_samples", samples[:small_run])
            if (loader := getattr(self, f"{split}_loader")) is not None:
                setattr(self, f"{split}_loader", self._cut_short(loader))

    def _cut_short(self, loader: Any) -> Any:
        if self._small_run is None:
            return loader
        size = getattr(loader, "batch_size", None) or self.config.batch_size
        return FirstBatches(loader, math.ceil(self._small_run / size))

    def _get_dataloader(
        self, split: str, *arguments: Any, verbose: bool = True, **keywords: Any
    ) -> Any:
        """Takes `samples`, or as in the old form `training_assets, samples, verbose`."""
        names = ["samples"] if len(arguments) == 1 else ["training_assets", "samples", "verbose"]
        given = {"verbose": verbose, **dict(zip(names, arguments, strict=False)), **keywords}
        samples = given.get("samples")
        loader = self._hooks.loader(split, samples, given["verbose"], self.num_gpus, self.args.rank)
        return self._cut_short(loader) if samples is None else loader

    get_train_dataloader = partialmethod(_get_dataloader, "train")
    get_eval_dataloader = partialmethod(_get_dataloader, "eval")
    get_test_dataloader = partialmethod(_get_dataloader, "test")

    def format_batch(self, batch: Any) -> Any:
        return self._hooks.format_batch(batch)

    def fit(self) -> None:
        """Exits with Tenuto's code if a signal or a fault ends the run."""
        with self._exiting():
            self._run(whole_epochs=True)

    def train_epoch(self) -> None:
        """One pass over the training data, with no evaluation."""
        self._run(whole_epochs=False)

    def train_step(
        self, batch: Any, batch_n_steps: int, step: int, loader_start_time: float
    ) -> tuple[Any, dict[str, float] | None]:
        """The outputs and metrics; or None twice while an accumulation window is still open."""
        self._require_idle("train_step")
        loader_seconds = max(time.time() - loader_start_time, 0.0)
        return self._session.step_alone(Batch(batch, step, batch_n_steps, loader_seconds))

    def _require_idle(self, method: str) -> None:
        if self._session.running:
            raise InputError(f"{method} cannot be called from a callback of a running fit.")

    def _run(self, whole_epochs: bool) -> None:
        self._require_idle("fit" if whole_epochs else "train_epoch")
        if not (self._hooks.steps_itself or self.skip_train_epoch):
            self._hooks.require("train_step", "define optimize")
        if whole_epochs and self.config.run_eval:
            self._hooks.require("eval_step", "set run_eval to false")
        with self._session.in_folder(), torch.enable_grad():
            Epochs(self._session, whole_epochs).run()

    @contextmanager
    def _exiting(self) -> Iterator[None]:
        resume = f"To go on, add --continue_path {quoted(str(self.output_path))}"
        try:
            yield
        except (TrainingInterruptedError, KeyboardInterrupt) as error:
            logger.info(" > Interrupted at step %d. %s", self.total_steps_done, resume)
            raise SystemExit(getattr(error, "exit_code", 130)) from error
        except TenutoError as error:
            if self._ranks.is_first or not error.on_every_rank:
                logger.error("%s", error)
            raise SystemExit(error.exit_code) from error
        finally:
            self.dashboard_logger.finish()

    def fit_with_largest_batch_size(self, starting_batch_size: int = 2048) -> None:
        """Halves `config.batch_size` each time that memory runs out."""
        if self.train_loader is not None or self._ranks.size > 1:
            raise InputError(
                "fit_with_largest_batch_size needs one device, and loaders from get_data_loader."
            )
        self.config.batch_size = starting_batch_size
        with self._exiting():
            while not self._fits_in_memory():
                self.config.batch_size //= 2
                self.train_loader, self.total_steps_done = None, self._session.state.position.steps
                memory.release(self.device)

    def _fits_in_memory(self) -> bool:
        logger.info(" > current batch size: %d", self.config.batch_size)
        self._write_config()
        try:
            self._run(whole_epochs=True)
        except memory.BatchTooLargeError:
            if self.config.batch_size == 1:
                raise
            return False
        return True

    def profile_fit(
        self, torch_profiler: Any, epochs: int | None = None, small_run: int | None = None
    ) -> Any:
        """`fit` under a torch profiler that advances with each batch, with no evaluation."""
        self.dashboard_logger.finish()
        self.dashboard_logger, self.torch_profiler = DummyLogger(), torch_profiler
        self.config.epochs = epochs or self.config.epochs
        self.config.run_eval, self.config.test_delay_epochs = False, self.config.epochs
        self.start_with_eval = False
        self.setup_small_run(small_run or self._small_run)
        self.callbacks.parse_callbacks_dict({"on_train_step_end": lambda _: torch_profiler.step()})
        with torch_profiler:
            self.fit()
        return torch_profiler

    def eval_step(self, batch: Any, step: int) -> tuple[Any, dict[str, float] | None]:
        return self._evaluator.step(batch, step)

    def eval_epoch(self) -> None:
        """On several devices, every rank must call it."""
        self._hooks.require("eval_step", "set run_eval to false")
        if self.eval_loader is None:
            with self._evaluator.fixed_noise():
                self.eval_loader = self.get_eval_dataloader(self.eval_samples)
        self._evaluator.epoch(self.eval_loader)

    def test_run(self) -> None:
        self._evaluator.test(self._new_test_loader)

    def _new_test_loader(self) -> Any:
        self.test_loader = self.get_test_dataloader(self.test_samples or self.eval_samples)
        return self.test_loader

    def test(self, model: Any = None, test_samples: Any = None) -> None:
        """Evaluate on the test samples."""
        self.model = self.model if model is None else model
        kept = self.eval_samples, self.eval_loader
        self.eval_samples = self.test_samples if test_samples is None else test_samples
        self.eval_loader = None
        try:
            self.eval_epoch()
        finally:
            self.eval_samples, self.eval_loader = kept
        assert self.keep_avg_eval
        self.c_logger.print_epoch_end(self.epochs_done, self.keep_avg_eval.avg_values)

    def save_checkpoint(self) -> None:
        """Write `checkpoint_<total_steps_done>.pth`, at any time."""
        if self._ranks.is_first:
            saving.save_periodic(self, self._session.state.mark())

    def save_best_model(self) -> None:
        if self._ranks.is_first:
            saving.save_if_best(self, self._session.state.mark())

    def update_training_dashboard_logger(self, batch: Any = None, outputs: Any = None) -> None:
        if self._ranks.is_first:
            aliases = [f"epoch-{self.epochs_done}", f"step-{self.total_steps_done}"]
            self.dashboard_logger.add_artifact(self.output_path, "checkpoint", "model", aliases)
            if batch is not None and outputs is not None:
                self._hooks.log("train_log", batch, outputs)
