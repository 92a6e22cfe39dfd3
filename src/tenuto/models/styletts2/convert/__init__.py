"""The files of the reference implementation and of Kokoro."""
