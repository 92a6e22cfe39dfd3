"""What scripts import from `trainer`, apart from the Trainer and its checkpoints."""
