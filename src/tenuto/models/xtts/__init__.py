"""XTTS v2: a GPT over audio codes, and a decoder of its latents."""
