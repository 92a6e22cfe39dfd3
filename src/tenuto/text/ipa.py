"""Phonemes among ordinary writing."""

import re
from collections.abc import Callable, Iterable

# Phonemes inside a text, as Piper writes them.
INLINE = re.compile(r"(\[\[[^\[\]]*\]\])")

# Many IPA letters are also in some alphabet (ə in Azerbaijani, ɛ and ɔ in Akan). These are not.
_ONLY_IPA = re.compile("[ˈˌːˑɐɒɕɘɜɝɚɞɟɡɫɬɭɯɰɱɳɸɹɺɻɾʀʁʂʈʌʍʎʏʐʑʝʤʧᵻ]")
_ANY_IPA = re.compile("[\u0250-\u02af]")


def looks_like_ipa(text: str, by_any_letter: bool = False) -> bool:
    """Whether `text`, outside any [[ ]], is written in phonemes."""
    outside = INLINE.sub("", text)
    return len(_ONLY_IPA.findall(outside)) * 25 > len(outside) or (
        by_any_letter and len(_ANY_IPA.findall(outside)) * 10 > len(outside)
    )


def has_ipa_letter(text: str) -> bool:
    return bool(_ONLY_IPA.search(text) or _ANY_IPA.search(text))


def sparing_phonemes(text: str, cut: Callable[[str], Iterable[str]]) -> list[str]:
    """The pieces that `cut` makes of `text`. It sees a NUL in place of each [[ ]]."""
    blocks = iter(INLINE.findall(text))
    pieces = cut(INLINE.sub("\0", text.replace("\0", " ")))
    return [re.sub("\0", lambda _: next(blocks).replace("\0", " "), piece) for piece in pieces]
