"""`doctor`: trying each thing that a run needs, and naming the fix for what fails."""

import logging
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import tenuto
from tenuto.errors import InputError, TenutoError, install_command

_RATE, _HUM_HZ = 22050, 150
_TEXTS = ("Good morning.", "See you soon.", "Is it raining?", "One, two.")
_LEAST_FREE_GB = 5
_REINSTALL = "pip install --force-reinstall"
_REPORT = "If the checks above passed, please report this as a bug."


@dataclass(frozen=True)
class Finding:
    """With a `warning`, Tenuto trains, but more slowly or without some feature."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


class _Shortcoming(Exception):
    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.fix = fix


def doctor(*, device: str = "auto") -> list[Finding]:
    """Try the device, audio, phonemes and a tiny run, in a temporary folder and offline."""
    with tempfile.TemporaryDirectory(prefix="tenuto-doctor-") as name, _quiet():
        folder = Path(name)
        checks: dict[str, tuple[Callable[[], str], str]] = {
            "device": (lambda: _device(device), "Install the torch build for your machine."),
            "alignment": (lambda: _alignment(device), f"Run: {_REINSTALL} numba"),
            "audio": (lambda: _audio(folder), f"Run: {_REINSTALL} soundfile soxr av"),
            "phonemes": (_phonemes, f"Run: {_REINSTALL} piper-tts"),
            "cache": (_cache, "Set TENUTO_CACHE to a folder that you can write to."),
            "train": (lambda: _train(folder, device), _REPORT),
            "export": (lambda: _export(folder), f"Run: {_REINSTALL} onnx onnxruntime"),
            "judges": (_judges, _REPORT),
        }
        return [_tried(check, *work_and_fix) for check, work_and_fix in checks.items()]


def _tried(check: str, work: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding(check, "ok", work())
    except _Shortcoming as error:
        return Finding(check, "warning", str(error), error.fix)
    except TenutoError as error:
        # Its message names its own fix.
        return Finding(check, "failed", str(error))
    except Exception as error:
        return Finding(check, "failed", f"{type(error).__name__}: {error}", fix)


@contextmanager
def _quiet() -> Iterator[None]:
    """The tiny run's remarks on its made-up clips say nothing of this machine."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


def _device(name: str) -> str:
    import torch

    from tenuto.engine.runtime.hardware import Hardware

    hardware = Hardware.choose(name, "auto")
    ones = torch.ones(1, 8, 8, device=hardware.device)
    with hardware.autocast():
        _require(torch.conv1d(ones @ ones, ones).item() == 512, "its arithmetic is wrong")
    versions = (
        f"Tenuto {metadata.version('tenuto')}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()}"
    )
    if hardware.device.type == "cuda":
        card = torch.cuda.get_device_properties(hardware.device)
        return f"{card.name}, {card.total_memory / 1e9:.0f} GB, {hardware.precision}; {versions}"
    if name == "auto" and shutil.which("nvidia-smi"):
        fix = (
            "Check that nvidia-smi runs, that CUDA_VISIBLE_DEVICES hides no card, and that the "
            f"driver supports CUDA {torch.version.cuda}."
            if torch.version.cuda
            else "This torch has no CUDA. Install a CUDA build, as pytorch.org shows."
        )
        raise _Shortcoming(f"An NVIDIA driver is here, but torch sees no GPU; {versions}", fix)
    return f"CPU, {torch.get_num_threads()} threads; {versions}"


def _alignment(name: str) -> str:
    import torch

    from tenuto.engine.runtime.hardware import choose_device
    from tenuto.nn.alignment.search import search_alignment, triton_obstacle

    device = choose_device(name)
    scores = torch.tensor([[[1.0, 0], [1, 0], [0, 1]]], device=device)
    found = search_alignment(scores, torch.tensor([2]), torch.tensor([3])).durations()
    _require(found.tolist() == [[2, 1]], "the search gave a wrong path")
    if device.type != "cuda":
        return "On the CPU"
    if obstacle := triton_obstacle(device):
        raise _Shortcoming(
            f"It falls back to the CPU, which is slower: {obstacle}",
            "Install a C compiler, and run: pip install triton",
        )
    return "On the GPU"


def _hum(path: Path, hertz: int = _HUM_HZ) -> None:
    import numpy as np

    from tenuto.audio.files import write_wav

    phases = 2 * np.pi * hertz * np.arange(_RATE) / _RATE
    samples = np.sin(np.outer(phases, [1, 2, 3])).sum(1) * np.hanning(_RATE) / 5
    write_wav(path, samples.astype(np.float32), _RATE)


def _audio(folder: Path) -> str:
    import av
    import numpy as np

    from tenuto.audio.files import read_audio

    _hum(wav := folder / "hum.wav")
    with av.open(wav) as source, av.open(m4a := folder / "hum.m4a", "w") as target:
        stream = target.add_stream("aac", _RATE)
        for frame in [*source.decode(audio=0), None]:
            target.mux(stream.encode(frame))
    for path in (wav, m4a):
        spectrum = np.abs(np.fft.rfft(read_audio(path, 16000, 2), 16000))
        _require(
            abs(spectrum[: _HUM_HZ * 3 // 2].argmax() - _HUM_HZ) < 2, f"{path.suffix} is garbled"
        )
    return "WAV and M4A are read and resampled"


def _phonemes() -> str:
    from tenuto.text.pronunciation import to_ipa

    spoken = to_ipa("cheese", "en-us")
    _require("ʃ" in spoken, f"espeak-ng read 'cheese' as {spoken!r}")
    return "espeak-ng works"


def _cache() -> str:
    from tenuto.files import cache_folder

    try:
        folder = cache_folder("")
    except InputError as error:
        raise OSError(str(error)) from error
    tempfile.TemporaryFile(dir=folder).close()
    free = shutil.disk_usage(folder).free / 1e9
    if free < _LEAST_FREE_GB:
        raise _Shortcoming(
            f"{folder} has only {free:.1f} GB free",
            "Free some, or set TENUTO_CACHE to another disk.",
        )
    return f"{folder}, {free:.0f} GB free"


def _train(folder: Path, device: str) -> str:
    from tenuto.engine.runtime.hardware import choose_device

    data, run = folder / "data", folder / "run"
    for index in range(len(_TEXTS)):
        _hum(data / f"wavs/{index}.wav", _HUM_HZ + 10 * index)
    rows = "".join(f"{index}|{text}\n" for index, text in enumerate(_TEXTS))
    (data / "metadata.csv").write_text(rows, encoding="utf-8")
    # The export is the next check's, and fp16 spends its first steps on finding a loss scale.
    settings = {"device": device, "batch_size": 2, "rehearse": False, "evaluate_first": False}
    steps = 24 if choose_device(device).type == "cuda" else 4
    for until in (steps // 2, steps):
        progress = tenuto.train(data, run, preset="tiny", steps=until, settings=settings)
    _require(min(progress.updates.values()) and not progress.recovery.rollbacks, "it did not learn")
    return f"A tiny voice took {progress.step} steps, was saved and resumed"


def _export(folder: Path) -> str:
    if not any(folder.glob("run/checkpoints/*")):
        raise TenutoError("There is no voice to export, since training failed.")
    tenuto.export(folder / "run", "piper", folder / "export")
    return "Its Piper export speaks as it does"


def _judges() -> str:
    if missing := [name for name in ("transformers", "distillmos") if find_spec(name) is None]:
        raise _Shortcoming(
            f"Not installed: {', '.join(missing)}. `prepare` and `evaluate` use them",
            f"Run: {install_command('evaluation')}",
        )
    return "The packages for `prepare` and `evaluate` are installed"
