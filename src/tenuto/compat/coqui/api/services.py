"""The dashboards that need a package of their own, which is imported only when chosen."""

import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from torch import Tensor

from tenuto.compat.coqui.api.dashboards import BaseDashboardLogger, TensorboardLogger, samples_of
from tenuto.compat.coqui.api.files import Place, is_remote
from tenuto.errors import InputError, package_command

_SERVICES = ("wandb", "mlflow", "aim", "clearml")


def check_dashboard(name: str) -> None:
    if name != "tensorboard" and name not in _SERVICES:
        choices = ", ".join(["tensorboard", *_SERVICES])
        raise InputError(f"dashboard_logger: {name!r} is not known. Choose from: {choices}.")
    if find_spec(name) is None:
        raise InputError(f"dashboard_logger: {name} is not installed. Run: {package_command(name)}")


def _package(name: str) -> Any:
    check_dashboard(name)
    return import_module(name)


def logger_factory(config: Any, output_path: Place) -> BaseDashboardLogger:
    check_dashboard(kind := config.dashboard_logger)
    project, run, place = config.project_name, config.run_name, config.logger_uri or output_path
    title = f"{project}@{run}" if project else run
    if kind == "wandb":
        entity = config.wandb_entity
        return WandbLogger(project=project, name=run, config=config.to_dict(), entity=entity)
    if kind == "clearml":
        return ClearMLLogger(place, output_path, project, run)
    return {"mlflow": MLFlowLogger, "aim": AimLogger}.get(kind, TensorboardLogger)(place, title)


def _files_of(file_or_dir: Place) -> dict[str, Path]:
    """By their names inside it. Of a run, not the engine's checkpoints: they would double it."""
    root = Path(file_or_dir)
    if root.is_file():
        return {root.name: root}
    candidates = root.iterdir() if (root / "train.log").exists() else root.rglob("*")
    return {
        path.relative_to(root).as_posix(): path
        for path in sorted(candidates)
        if path.is_file() and not path.name.startswith((".", "mlruns.db"))
    }


def _as_wav(audio: Any, sample_rate: int) -> bytes:
    stream = io.BytesIO()
    soundfile.write(stream, samples_of(audio), sample_rate, format="WAV")
    return stream.getvalue()


def _tags(tags: str | None) -> list[str]:
    return [tag.strip() for tag in tags.split(",")] if tags else []


class WandbLogger(BaseDashboardLogger):
    def __init__(self, **kwargs: Any) -> None:
        self._wandb = _package("wandb")
        self.run = self._wandb.run or self._wandb.init(**kwargs)
        # W&B drops rows whose own step goes back, as ours does after a rollback.
        self.run.define_metric("*", step_metric="global_step")
        self._rows: dict[int, dict[str, Any]] = defaultdict(dict)

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self._rows[step][title] = float(value)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        self._rows[step][title] = self._wandb.Image(figure)

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        self._rows[step][title] = self._wandb.Audio(samples_of(audio), sample_rate=sample_rate)

    def add_histogram(self, title: str, values: Tensor, step: int) -> None:
        self._rows[step][title] = self._wandb.Histogram(values.numpy())

    def add_artifact(
        self,
        file_or_dir: Place,
        name: str,
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        artifact = self._wandb.Artifact(f"{self.run.id}_{name}", type=artifact_type)
        for inner, path in _files_of(file_or_dir).items():
            artifact.add_file(str(path), name=inner)
        self.run.log_artifact(artifact, aliases=list(aliases or ()))

    def flush(self) -> None:
        while self._rows:
            step = min(self._rows)
            self.run.log(self._rows.pop(step) | {"global_step": step})

    def finish(self) -> None:
        self.flush()
        self.run.finish()


class MLFlowLogger(BaseDashboardLogger):
    """`log_uri` is a tracking server's address, or a folder for `mlruns.db`."""

    def __init__(self, log_uri: Place, model_name: str, tags: str | None = None) -> None:
        address, files = str(log_uri), None
        if not is_remote(log_uri):
            folder = Path(log_uri).absolute()
            address, files = f"sqlite:///{folder / 'mlruns.db'}", (folder / "mlruns").as_uri()
        self.client = client = _package("mlflow").MlflowClient(address)
        known = client.get_experiment_by_name(model_name)
        experiment = known.experiment_id if known else client.create_experiment(model_name, files)
        self.run_id = client.create_run(experiment, run_name=tags).info.run_id

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self.client.log_metric(self.run_id, title, float(value), step=step)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        self.client.log_figure(self.run_id, figure, artifact_file=f"{title}/{step}.png")

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"{step}.wav"
            path.write_bytes(_as_wav(audio, sample_rate))
            self.client.log_artifact(self.run_id, str(path), title)

    def add_text(self, title: str, text: str, step: int) -> None:
        self.client.log_text(self.run_id, text, artifact_file=f"{title}/{step}.txt")

    def add_artifact(
        self,
        file_or_dir: Place,
        name: str,
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        for inner, path in _files_of(file_or_dir).items():
            folder = None if path == Path(file_or_dir) else Path(name, inner).parent.as_posix()
            self.client.log_artifact(self.run_id, str(path), folder)

    def finish(self) -> None:
        self.client.set_terminated(self.run_id)


class AimLogger(BaseDashboardLogger):
    def __init__(self, repo: Place, model_name: str, tags: str | None = None) -> None:
        self._aim = _package("aim")
        self.run = self._aim.Run(repo=str(repo), experiment=model_name)
        for tag in _tags(tags):
            self.run.add_tag(tag)

    def _track(self, title: str, value: Any, step: int) -> None:
        subset = re.match("Train|Eval|Test", title)
        self.run.track(value, title, step, context={"subset": subset[0].lower()} if subset else {})

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self._track(title, float(value), step)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        self._track(title, self._aim.Image(figure), step)

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        self._track(title, self._aim.Audio(_as_wav(audio, sample_rate), format="wav"), step)

    def add_text(self, title: str, text: str, step: int) -> None:
        self._track(title, self._aim.Text(text), step)

    def add_histogram(self, title: str, values: Tensor, step: int) -> None:
        self._track(title, self._aim.Distribution(values.numpy()), step)

    def finish(self) -> None:
        self.run.close()


class ClearMLLogger(BaseDashboardLogger):
    def __init__(
        self,
        output_uri: Place,
        local_path: Place,
        project_name: str | None,
        task_name: str,
        tags: str | None = None,
    ) -> None:
        self.local_path = local_path
        self.run = _package("clearml").Task.init(
            project_name, task_name, tags=_tags(tags), output_uri=str(output_uri)
        )
        self.logger = self.run.get_logger()

    def add_scalar(self, title: str, value: float, step: int) -> None:
        self.logger.report_scalar(title, title, float(value), iteration=step)

    def add_figure(self, title: str, figure: Any, step: int) -> None:
        self.logger.report_matplotlib_figure(title, title, figure, iteration=step)

    def add_audio(self, title: str, audio: Any, step: int, sample_rate: int) -> None:
        stream = io.BytesIO(_as_wav(audio, sample_rate))
        self.logger.report_media(title, title, step, stream=stream, file_extension="wav")

    def add_text(self, title: str, text: str, step: int) -> None:
        self.logger.report_text(f"{title}\n{text}", print_console=False)

    def add_histogram(self, title: str, values: Tensor, step: int) -> None:
        self.logger.report_histogram(title, title, np.histogram(values.numpy(), 64)[0], step)

    def add_config(self, config: Any) -> None:
        self.run.connect_configuration(config.to_dict(), "model_config")
        self.run.set_comment(config.run_description)

    def add_artifact(
        self,
        file_or_dir: Place,
        name: str,
        artifact_type: str,
        aliases: Sequence[str] | None = None,
    ) -> None:
        files = list(_files_of(file_or_dir).values())
        # Two uploads of one name at once can leave the older one stored.
        self.run.upload_artifact(name, files[0] if len(files) == 1 else files, wait_on_upload=True)

    def flush(self) -> None:
        self.logger.flush()

    def finish(self) -> None:
        self.run.close()
