"""The voices that were published with Kokoro. A name begins with its language's letter."""

from collections.abc import Iterable

USUAL_VOICE = "af_heart"

_BY_PREFIX = {
    "af": "alloy aoede bella heart jessica kore nicole nova river sarah sky",
    "am": "adam echo eric fenrir liam michael onyx puck santa",
    "bf": "alice emma isabella lily",
    "bm": "daniel fable george lewis",
    "ef": "dora",
    "em": "alex santa",
    "ff": "siwis",
    "hf": "alpha beta",
    "hm": "omega psi",
    "if": "sara",
    "im": "nicola",
    "jf": "alpha gongitsune nezumi tebukuro",
    "jm": "kumo",
    "pf": "dora",
    "pm": "alex santa",
    "zf": "xiaobei xiaoni xiaoxiao xiaoyi",
    "zm": "yunjian yunxi yunxia yunyang",
}
NAMES = tuple(f"{prefix}_{name}" for prefix, names in _BY_PREFIX.items() for name in names.split())

_LANGUAGES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
# Kokoro learned these two from other phonemes than espeak-ng's.
_LETTERS = {"ja": "j", "cmn": "z", "zh": "z"}


def language_of(name: str) -> str | None:
    """espeak-ng's code for a voice that is named as the published ones are."""
    return _LANGUAGES.get(name[0]) if name[1:3] in ("f_", "m_") else None


def letters_of(language: str) -> str:
    """The letters of a language's voices, with that of its own dialect first."""
    code = language.lower().replace("_", "-")
    family = code.partition("-")[0]
    if family == "en":
        return "ab" if code == "en-us" else "ba"
    found = (letter for letter, each in _LANGUAGES.items() if each.partition("-")[0] == family)
    return next(found, _LETTERS.get(family, ""))


def suited_to(language: str, names: Iterable[str]) -> list[str]:
    """`names` without the published voices of other languages, unless none would be left."""
    letters, every = letters_of(language), list(names)
    kept = [name for name in every if name not in NAMES or name[0] in letters]
    return kept if letters and kept else every
