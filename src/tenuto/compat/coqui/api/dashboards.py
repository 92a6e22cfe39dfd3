"""What models log to, and TensorBoard."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from tenuto.compat.coqui.api.files import Place, save_fsspec

Named = Mapping[str, Any]


def samples_of(audio: Any) -> NDArray[np.float32]:
    """[samples], from a list, an array or a tensor."""
    return torch.as_tensor(audio).detach().float().cpu().squeeze().numpy()


class BaseDashboardLogger(ABC):
    """A dashboard needs scalars. It may also show figures, audio, text, histograms and files."""

    @abstractmethod
    def add_scalar(self, title: str, value: float, step: int) -> None: ...

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        return

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        return

    def add_text(self, title: str, text: str, step: int) -> None:
        return

    def add_histogram(self, title: str, values: Tensor, step: int) -> None:
        return

    def add_artifact(
        self,
        file_or_dir: Place,
        name: str,
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        return

    def flush(self) -> None:
        return

    def finish(self) -> None:
        return

    def add_config(self, config: Any) -> None:
        self.add_text("model-config", config.to_json(), 0)

    @staticmethod
    def save_model(state: Any, path: Place) -> None:
        save_fsspec(state, path)

    def model_weights(self, model: nn.Module, step: int) -> None:
        for number, (name, weight) in enumerate(model.named_parameters(), 1):
            scope, values = f"layer{number}-{name}", weight.detach().float().cpu()
            if values.numel() == 1:
                self.add_scalar(f"{scope}/value", values.item(), step)
                continue
            for measure in ("max", "min", "mean", "std"):
                self.add_scalar(f"{scope}/{measure}", getattr(values, measure)().item(), step)
            self.add_histogram(f"{scope}/param", values, step)

    def add_scalars(self, scope_name: str, scalars: Named, step: int) -> None:
        for name in scalars:
            self.add_scalar(f"{scope_name}/{name}", scalars[name], step)

    def add_figures(self, scope_name: str, figures: Named, step: int) -> None:
        for name in figures:
            self.add_figure(f"{scope_name}/{name}", figures[name], step)

    def add_audios(self, scope_name: str, audios: Named, step: int, sample_rate: int) -> None:
        for name in audios:
            self.add_audio(f"{scope_name}/{name}", audios[name], step, sample_rate)

    def train_step_stats(self, step: int, stats: Named) -> None:
        self.add_scalars("TrainIterStats", stats, step)

    def train_epoch_stats(self, step: int, stats: Named) -> None:
        self.add_scalars("TrainEpochStats", stats, step)

    def eval_stats(self, step: int, stats: Named) -> None:
        self.add_scalars("EvalStats", stats, step)

    def train_figures(self, step: int, figures: Named) -> None:
        self.add_figures("TrainFigures", figures, step)

    def eval_figures(self, step: int, figures: Named) -> None:
        self.add_figures("EvalFigures", figures, step)

    def test_figures(self, step: int, figures: Named) -> None:
        self.add_figures("TestFigures", figures, step)

    def train_audios(self, step: int, audios: Named, sample_rate: int) -> None:
        self.add_audios("TrainAudios", audios, step, sample_rate)

    def eval_audios(self, step: int, audios: Named, sample_rate: int) -> None:
        self.add_audios("EvalAudios", audios, step, sample_rate)

    def test_audios(self, step: int, audios: Named, sample_rate: int) -> None:
        self.add_audios("TestAudios", audios, step, sample_rate)


class DummyLogger(BaseDashboardLogger):
    """For every rank but the first."""

    def add_scalar(self, title: str, value: float, step: int) -> None:
        return


class TensorboardLogger(BaseDashboardLogger):
    def __init__(self, log_dir: Place, model_name: str) -> None:
        self.writer = SummaryWriter(str(log_dir))
        self.model_name = model_name

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self.writer.add_scalar(title, float(value), step)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        self.writer.add_figure(title, figure, global_step=step)

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        self.writer.add_audio(title, samples_of(audio), step, sample_rate)

    def add_text(self, title: str, text: str, step: int) -> None:
        # TensorBoard renders Markdown and HTML. Indented, a script or a config stays text.
        is_users = title in ("model-config", "training-script")
        self.writer.add_text(title, textwrap.indent(text, "    ") if is_users else text, step)

    def add_histogram(self, title: str, values: Tensor, step: int) -> None:
        self.writer.add_histogram(title, values, global_step=step)

    def flush(self) -> None:
        self.writer.flush()

    def finish(self) -> None:
        self.writer.close()
