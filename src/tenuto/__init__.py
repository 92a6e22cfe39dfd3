"""Train and fine-tune text-to-speech voices.

The public API is this module's `__all__`, that of `tenuto.engine`, and `tenuto.errors`.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tenuto import errors as errors

if TYPE_CHECKING:
    from tenuto.data.preparing.dataset import Prepared as Prepared
    from tenuto.data.problems import Problem as Problem
    from tenuto.data.report import DataReport as DataReport
    from tenuto.models.interface import Speech as Speech
    from tenuto.models.interface import Voice as Voice
    from tenuto.quality.assessment import Assessment as Assessment
    from tenuto.quality.scores import Scores as Scores
    from tenuto.web.serving import serve as serve
    from tenuto.web.studio import studio as studio
    from tenuto.workflows.checking import check as check
    from tenuto.workflows.demonstration import demo as demo
    from tenuto.workflows.diagnosis import Finding as Finding
    from tenuto.workflows.diagnosis import doctor as doctor
    from tenuto.workflows.evaluation import evaluate as evaluate
    from tenuto.workflows.exporting import export as export
    from tenuto.workflows.preparation import prepare as prepare
    from tenuto.workflows.prompting import prompts as prompts
    from tenuto.workflows.reporting import report as report
    from tenuto.workflows.speaking import say as say
    from tenuto.workflows.speaking import say_to_file as say_to_file
    from tenuto.workflows.training import train as train
    from tenuto.workflows.voices import load_voice as load_voice

if sys.platform == "darwin":
    # torch reads this as it is imported, and then gives the CPU the operators that the GPU lacks.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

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
    "prompts": "tenuto.workflows.prompting",
    "report": "tenuto.workflows.reporting",
    "say": "tenuto.workflows.speaking",
    "say_to_file": "tenuto.workflows.speaking",
    "serve": "tenuto.web.serving",
    "studio": "tenuto.web.studio",
    "train": "tenuto.workflows.training",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("compat", "engine"):
            return import_module(f"tenuto.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tenuto' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
