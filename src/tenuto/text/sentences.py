"""English sentences for a voice to speak when the user has none to give."""

from importlib.resources import files


def stock_sentences() -> list[str]:
    return (files("tenuto.text") / "sentences.txt").read_text(encoding="utf-8").splitlines()
