"""Layers, losses and alignment search that are not tied to one model."""
