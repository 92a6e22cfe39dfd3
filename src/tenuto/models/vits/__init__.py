"""VITS, as Piper and Coqui train it."""
