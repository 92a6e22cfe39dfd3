"""Train and fine-tune text-to-speech voices.

The public API is this module's `__all__`, that of `tenuto.engine`, and `tenuto.errors`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenuto.models.interface import Speech, Voice
    from tenuto.workflows.demonstration import demo
    from tenuto.workflows.training import train
    from tenuto.workflows.voices import export, load_voice, say

__all__ = ["Speech", "Voice", "demo", "export", "load_voice", "say", "train"]

# Imported at first use, so that `tenuto --help` does not wait for torch.
_HOMES = {
    "Speech": "tenuto.models.interface",
    "Voice": "tenuto.models.interface",
    "demo": "tenuto.workflows.demonstration",
    "export": "tenuto.workflows.voices",
    "load_voice": "tenuto.workflows.voices",
    "say": "tenuto.workflows.voices",
    "train": "tenuto.workflows.training",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tenuto' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
