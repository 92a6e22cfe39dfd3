"""Train and fine-tune text-to-speech voices.

The public API is this module's `__all__`, that of `tenuto.engine`, and `tenuto.errors`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tenuto import errors as errors

if TYPE_CHECKING:
    from tenuto.data.preparing.dataset import Prepared
    from tenuto.data.problems import Problem
    from tenuto.data.report import DataReport
    from tenuto.models.interface import Speech, Voice
    from tenuto.quality.assessment import Assessment
    from tenuto.quality.scores import Scores
    from tenuto.workflows.checking import check
    from tenuto.workflows.demonstration import demo
    from tenuto.workflows.diagnosis import Finding, doctor
    from tenuto.workflows.evaluation import evaluate
    from tenuto.workflows.exporting import export
    from tenuto.workflows.preparation import prepare
    from tenuto.workflows.reporting import report
    from tenuto.workflows.speaking import say, say_to_file
    from tenuto.workflows.training import train
    from tenuto.workflows.voices import load_voice

__all__ = [
    "Assessment",
    "DataReport",
    "Finding",
    "Prepared",
    "Problem",
    "Scores",
    "Speech",
    "Voice",
    "check",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "load_voice",
    "prepare",
    "report",
    "say",
    "say_to_file",
    "train",
]

# Imported at first use, so that `tenuto --help` does not wait for torch.
_HOMES = {
    "Assessment": "tenuto.quality.assessment",
    "DataReport": "tenuto.data.report",
    "Finding": "tenuto.workflows.diagnosis",
    "Prepared": "tenuto.data.preparing.dataset",
    "Problem": "tenuto.data.problems",
    "Scores": "tenuto.quality.scores",
    "Speech": "tenuto.models.interface",
    "Voice": "tenuto.models.interface",
    "check": "tenuto.workflows.checking",
    "demo": "tenuto.workflows.demonstration",
    "doctor": "tenuto.workflows.diagnosis",
    "evaluate": "tenuto.workflows.evaluation",
    "export": "tenuto.workflows.exporting",
    "load_voice": "tenuto.workflows.voices",
    "prepare": "tenuto.workflows.preparation",
    "report": "tenuto.workflows.reporting",
    "say": "tenuto.workflows.speaking",
    "say_to_file": "tenuto.workflows.speaking",
    "train": "tenuto.workflows.training",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("compat", "engine"):
            return import_module(f"tenuto.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tenuto' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
