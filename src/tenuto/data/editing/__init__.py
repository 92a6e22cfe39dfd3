"""Changing a dataset row by row, in the form that its owner gave it."""
