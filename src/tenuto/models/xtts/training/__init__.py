"""Training XTTS."""
