"""Speaking with XTTS."""
