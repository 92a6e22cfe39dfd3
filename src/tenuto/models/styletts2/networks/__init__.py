"""The networks. A mel frame is 300 samples at 24 kHz, and a frame is two mel frames."""
