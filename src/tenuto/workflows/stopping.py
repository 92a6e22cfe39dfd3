"""What a command that runs until it is stopped needs of the engine."""

from tenuto.engine.runtime.signals import StopRequest

__all__ = ["StopRequest"]
