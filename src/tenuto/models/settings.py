"""The settings that every model has, and how layers of settings combine."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt

from tenuto.data.settings import DataSettings
from tenuto.engine import TrainerSettings
from tenuto.engine.runtime.hardware import choose_device, choose_precision
from tenuto.validation import Frozen, validated

BUDGET = ("steps", "epochs", "minutes")


class QualitySettings(Frozen):
    """How a run judges its voice."""

    share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The part of the run's time for judging. 0 turns off all judging, and `watch`."""
    sentences: Annotated[int, Field(ge=1, le=30)] = 8
    """How many sentences the voice speaks each time that it is judged."""
    whisper: str = "base"
    """The Whisper that checks the words: a size, a hub name or a folder."""
    speaker_model: str = "auto"
    """What measures likeness: `auto`, `cepstral`, or a file of CAM++'s weights."""
    watch: bool = True
    """Go back to a checkpoint if a fine-tuned voice turns into a whisper or a drone."""
    patience: PositiveInt | None = 6
    """Stop a fine-tune after this many judgings without a better voice. null never stops."""


class RunSettings(TrainerSettings):
    """A model's defaults come from its preset, its base and the device."""

    model: str = "vits"
    """The kind of model. A base decides it."""
    preset: str | None = None
    """A named set of sizes and defaults, such as `tiny`."""
    base: str | None = None
    """The voice to start from, which `--from` gives."""
    language: str = "en-us"
    """A code such as `de` or `en-gb`. A base brings its own."""
    stages: tuple[str, ...] = ()
    """The stages to run. By default, all that the run needs."""
    batch_size: PositiveInt = 32
    """Clips in a batch, on each device."""
    learning_rate: PositiveFloat = 2e-4
    """The rate of the networks that make speech. Other rates are factors on it."""
    data: DataSettings = DataSettings()
    quality: QualitySettings = QualitySettings()
    best_metric: str | None = "shortfall"

    # Settings, or groups of them, that a resumed run can take a new value for.
    CHANGEABLE: ClassVar[frozenset[str]] = frozenset(
        {
            *TrainerSettings.model_fields,
            "batch_size",
            "learning_rate",
            "data.denoise",
            "data.keep",
            "data.listen",
            "data.max_left_out",
            "data.max_seconds",
            "data.speaker_model",
            "data.whisper",
            "quality",
        }
        - {"seed"}
    )

    @classmethod
    def can_change(cls, dotted_name: str) -> bool:
        return bool({dotted_name, dotted_name.partition(".")[0]} & cls.CHANGEABLE)


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key. A layer that sets any of the budget replaces all of it."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if any(layer.get(key) is not None for key in BUDGET):
            merged |= dict.fromkeys(BUDGET)
        merged = overlaid(merged, layer)
    return merged


def overlaid(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        both_groups = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = overlaid(merged[key], value) if both_groups else value
    return merged


def choose_hardware(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, str]:
    """The device and precision by name. A run keeps its precision on the same kind of device."""
    known = {key: value for key, value in given.items() if key in ("device", "precision")}
    asked = validated(TrainerSettings, known, "Settings")
    # Only a comparison with the CPU lets `auto` take Apple's GPU, and a run keeps that verdict.
    has_won = stored.get("device") == "mps" and torch.backends.mps.is_available()
    device = choose_device("mps" if has_won and asked.device == "auto" else asked.device)
    if "precision" not in given and str(stored.get("device")).startswith(device.type):
        asked = validated(TrainerSettings, {"precision": stored["precision"]}, "config.yaml")
    # Each rank has its own GPU, so "auto" resolves to a kind of device.
    name = device.type if asked.device == "auto" else asked.device
    return {"device": name, "precision": choose_precision(asked.precision, device)}


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys become groups: {"losses.mel": 1} gives {"losses": {"mel": 1}}."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        first, *inner = key.split(".")
        for name in reversed(inner):
            value = {name: value}
        result = overlaid(result, {first: value})
    return result
