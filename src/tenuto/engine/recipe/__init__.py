"""What a model declares: its recipe, its batches and its settings, and their checks."""
