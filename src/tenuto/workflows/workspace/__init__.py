"""What the studio does, as Python: a folder of datasets and runs, and the work on them."""
