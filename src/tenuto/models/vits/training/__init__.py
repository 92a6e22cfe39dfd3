"""Training VITS on the engine."""
