"""Coqui's `.pth` files: their format, when a run writes them, and reading them back."""
