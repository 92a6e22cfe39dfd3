"""Other trainers' scripts on Tenuto's engine."""

from tenuto.compat.scripts import run_coqui

__all__ = ["run_coqui"]
