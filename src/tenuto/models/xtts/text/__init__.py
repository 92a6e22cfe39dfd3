"""From text to the token ids of XTTS."""
