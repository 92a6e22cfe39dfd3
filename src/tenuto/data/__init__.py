"""Manifests, the feature cache, and batches."""
