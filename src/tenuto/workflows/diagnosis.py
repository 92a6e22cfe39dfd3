"""`doctor`: trying each thing that a run needs, and naming the fix for what fails."""

import platform
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tenuto.errors import (
    InputError,
    TenutoError,
    install_command,
    package_command,
    reinstall_command,
    torch_command,
)
from tenuto.terminal import doing, unlogged

_RATE, _HUM_HZ = 22050, 150
_TEXTS = ("Good morning.", "See you soon.", "Is it raining?", "One, two.")
_LEAST_FREE_GB = 5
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


def doctor(*, device: str = "auto", benchmark: bool = False) -> list[Finding]:
    """Try the device, audio, phonemes and a tiny run, in a temporary folder and offline.

    `benchmark` adds every model and a real fine-tune, which downloads. Its findings name no path.
    """
    # The runs' remarks on their made-up clips say nothing of this machine.
    with tempfile.TemporaryDirectory(prefix="tenuto-doctor-") as name, unlogged():
        folder = Path(name)
        checks: dict[str, tuple[Callable[[], str], str]] = {
            "device": (lambda: _device(device), f"Run: {torch_command()}"),
            "alignment": (lambda: _alignment(device), _reinstall("numba")),
            "audio": (lambda: _audio(folder), _reinstall("soundfile", "soxr", "av")),
            "phonemes": (_phonemes, _reinstall("piper-tts")),
            "cache": (_cache, "Set TENUTO_CACHE to a folder that you can write to."),
            "train": (lambda: _train(folder, device), _REPORT),
            "export": (lambda: _export(folder), _reinstall("onnx", "onnxruntime")),
            "judges": (_judges, _REPORT),
        }
        if benchmark:
            checks |= {name: (work, _REPORT) for name, work in _benchmarks(folder, device).items()}
        findings = [_tried(check, *work_and_fix) for check, work_and_fix in checks.items()]
    return list(map(_fit_to_publish, findings)) if benchmark else findings


def _benchmarks(folder: Path, device: str) -> dict[str, Callable[[], str]]:
    from tenuto.workflows.benchmarking import MODELS, fine_tune, steps_of

    data = folder / "data"
    steps = {name: partial(steps_of, name, data, folder / name, device) for name in MODELS}
    # First, so that the peak of memory is its own.
    return {"fine-tune": partial(fine_tune, folder, device), **steps}


def _fit_to_publish(finding: Finding) -> Finding:
    from tenuto.workflows.anonymity import without_paths

    fix = finding.fix and without_paths(finding.fix)
    return replace(finding, detail=without_paths(finding.detail), fix=fix)


def _reinstall(*packages: str) -> str:
    return f"Run: {reinstall_command(*packages)}"


def _tried(check: str, work: Callable[[], str], fix: str) -> Finding:
    try:
        with doing(f"Trying {check}"):
            return Finding(check, "ok", work())
    except _Shortcoming as error:
        return Finding(check, "warning", str(error), error.fix)
    except TenutoError as error:
        # Its message names its own fix.
        return Finding(check, "failed", str(error))
    except Exception as error:
        return Finding(check, "failed", f"{type(error).__name__}: {error}", fix)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


def _device(name: str) -> str:
    import torch

    from tenuto.engine.runtime import cards, memory
    from tenuto.engine.runtime.hardware import Hardware, name_of

    hardware = Hardware.choose(name, "auto")
    ones = torch.ones(1, 8, 8, device=hardware.device)
    with hardware.autocast():
        _require(torch.conv1d(ones @ ones, ones).item() == 512, "its arithmetic is wrong")
    versions = (
        f"Tenuto {metadata.version('tenuto')}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.release()}"
    )
    if hardware.device.type != "cpu":
        free = memory.usable_bytes(hardware.device) / 1e9
        return f"{name_of(hardware.device)}, {free:.1f} GB free, {hardware.precision}; {versions}"
    cpu = f"CPU ({platform.machine()}), {torch.get_num_threads()} threads; {versions}"
    if name == "auto" and (obstacle := cards.obstacle(0)):
        raise _Shortcoming(f"A GPU is here, but goes unused. {cpu}", obstacle)
    return cpu


def _alignment(name: str) -> str:
    import torch

    from tenuto.engine.runtime.hardware import choose_device
    from tenuto.nn.alignment.search import search_alignment, triton_obstacle

    device = choose_device(name)
    scores = torch.tensor([[[1.0, 0], [1, 0], [0, 1]]], device=device)
    found = search_alignment(scores, torch.tensor([2]), torch.tensor([3])).durations()
    _require(found.tolist() == [[2, 1]], "the search gave a wrong path")
    # Triton has no build for Windows, or for Apple's GPU.
    if device.type != "cuda" or platform.system() == "Windows":
        return "On the CPU"
    if obstacle := triton_obstacle(device):
        raise _Shortcoming(
            f"It falls back to the CPU, which is slower: {obstacle}",
            f"Install a C compiler, and run: {package_command('triton')}",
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
    from tenuto.workflows.training import train

    data, run = folder / "data", folder / "run"
    for index in range(len(_TEXTS)):
        _hum(data / f"wavs/{index}.wav", _HUM_HZ + 10 * index)
    rows = "".join(f"{index}|{text}\n" for index, text in enumerate(_TEXTS))
    (data / "metadata.csv").write_text(rows, encoding="utf-8")
    # The export is the next check's, and fp16 spends its first steps on finding a loss scale.
    chosen = choose_device(device).type
    device = chosen if device == "auto" else device
    settings = {"device": device, "batch_size": 2, "rehearse": False, "evaluate_first": False}
    steps = 24 if chosen == "cuda" else 4
    for until in (steps // 2, steps):
        progress = train(data, run, preset="tiny", steps=until, settings=settings)
    _require(min(progress.updates.values()) and not progress.recovery.rollbacks, "it did not learn")
    return f"A tiny voice took {progress.step} steps, was saved and resumed"


def _export(folder: Path) -> str:
    from tenuto.workflows.exporting import export

    if not any(folder.glob("run/checkpoints/*")):
        raise TenutoError("There is no voice to export, since training failed.")
    export(folder / "run", "piper", folder / "export")
    return "Its Piper export speaks as it does"


def _judges() -> str:
    if missing := [name for name in ("transformers", "distillmos") if find_spec(name) is None]:
        raise _Shortcoming(
            f"Not installed: {', '.join(missing)}. `prepare` and `evaluate` use them",
            f"Run: {install_command('evaluation')}",
        )
    return "The packages for `prepare` and `evaluate` are installed"
