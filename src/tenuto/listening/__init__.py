"""The models that hear speech: its words, its speaker, its pitch and its predicted quality."""

# All of them take mono samples at this rate.
SAMPLE_RATE = 16_000
