"""One step: from a window of batches to new weights."""
