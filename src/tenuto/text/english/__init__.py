"""English writing that espeak-ng or a model of letters would misread, put into words."""
