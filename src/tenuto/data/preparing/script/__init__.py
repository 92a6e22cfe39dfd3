"""Following the text that was read."""
