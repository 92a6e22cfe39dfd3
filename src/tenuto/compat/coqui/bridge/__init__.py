"""A Coqui model on the engine. Of the Trainer, it sees only `facade.Facade`."""
