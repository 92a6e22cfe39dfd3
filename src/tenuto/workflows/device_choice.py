"""Whether a Mac's GPU should train a new run: only if it agrees with the CPU, and is faster."""

import logging
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any

import torch

from tenuto.caching import digest, remembered
from tenuto.engine import TrainerSettings
from tenuto.engine.loop.audition import Audition, audition
from tenuto.engine.runtime import memory
from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, listed
from tenuto.files import cache_folder
from tenuto.models.interface import Plan
from tenuto.models.settings import dotted, layered, nested
from tenuto.terminal import doing, unlogged

logger = logging.getLogger(__name__)

Planner = Callable[[Mapping[str, Any]], Plan]

_ON_THE_CPU = "Training on the CPU, since on Apple's GPU %s. --set device=mps takes the GPU anyway."
# They say how long a run is, and nothing of its step.
_LENGTHS = ("steps", "epochs", "minutes", "seed")


def against_the_cpu(plan: Planner, given: Mapping[str, Any], device: str) -> list[Audition]:
    """`plan` makes a new run's plan from its settings."""
    with unlogged():
        own = plan({**given, "device": device, "precision": "fp32"})
        # Some defaults follow the device, and the CPU must take the same step.
        alike = {
            key: value
            for key, value in dotted(own.settings.model_dump()).items()
            if own.settings.can_change(key) and key not in TrainerSettings.model_fields
        }
        twin = plan(layered(given, nested(alike), {"device": "cpu", "precision": "fp32"}))
        return list(audition(own.recipe, choose_device(device), twin.recipe))


def speed_ratio(auditions: Sequence[Audition]) -> float:
    """How many times as fast as the CPU, with each stage counted by its share of the run."""
    cpu_seconds = sum(each.share * each.cpu_seconds for each in auditions)
    return cpu_seconds / sum(each.share * each.seconds for each in auditions)


def with_apples_gpu_if_better(plan: Planner, given: dict[str, Any]) -> dict[str, Any]:
    if given.get("device", "auto") != "auto" or not torch.backends.mps.is_available():
        return given

    def compare() -> dict[str, Any]:
        auditions = against_the_cpu(plan, given, "mps")
        disagreements = [text for each in auditions for text in each.disagreements]
        return {"disagreements": disagreements, "speed": speed_ratio(auditions)}

    versions = metadata.version("tenuto"), torch.__version__, platform.platform()
    step = sorted((key, str(value)) for key, value in dotted(given).items() if key not in _LENGTHS)
    try:
        with doing("Comparing Apple's GPU with the CPU"):
            found = remembered(cache_folder("devices") / f"{digest(versions, step)}.json", compare)
    except InputError:
        raise
    except Exception as error:  # What a GPU's driver cannot do shows as many kinds of error.
        logger.warning(_ON_THE_CPU, f"a step failed ({type(error).__name__}: {error})")
        return given
    finally:
        memory.release(choose_device("mps"))
    if found["disagreements"]:
        logger.warning(_ON_THE_CPU, listed(found["disagreements"], 3))
        return given
    if found["speed"] <= 1:
        logger.info(_ON_THE_CPU, f"a step is only {found['speed']:.2g} times as fast")
        return given
    logger.info("Apple's GPU agrees with the CPU, and is %.2g times as fast", found["speed"])
    return {**given, "device": "mps"}
