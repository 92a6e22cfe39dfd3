"""English texts to judge a voice on. No part of Tenuto trains on them."""

from importlib.resources import files

# Each phrase, with the ways in which Whisper may rightly write it.
SHORT_PHRASES = {
    "OK.": ("ok", "okay"),
    "Yes.": ("yes",),
    "No.": ("no",),
    "Done.": ("done",),
    "Thank you.": ("thank you",),
    "Good night.": ("good night",),
    "Timer set.": ("timer set",),
    "It is 7:05.": ("it is 7:05", "it is 7 5", "it is seven oh five", "it is seven zero five"),
    "21 degrees.": ("21 degrees", "21°", "twenty one degrees"),
    "Which one?": ("which one",),
}


def unseen_sentences() -> list[str]:
    return (files("tenuto.quality") / "sentences.txt").read_text(encoding="utf-8").splitlines()
