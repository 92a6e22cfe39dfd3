"""From text to symbols to token ids."""
