"""XTTS in the files of coqui-tts."""
