"""The first stage, the second stage and fine-tuning, as one recipe."""
