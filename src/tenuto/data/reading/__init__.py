"""From the files that people have to records of clips."""
