"""Audio files and spectrograms."""
