"""Choosing sentences for a speaker to read."""
