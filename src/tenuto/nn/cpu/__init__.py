"""Faster paths for training on a CPU."""
