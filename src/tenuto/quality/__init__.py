"""Judging speech with models that had no part in making it."""
