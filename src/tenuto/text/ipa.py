"""Phonemes among ordinary writing."""

import re
from collections.abc import Callable, Iterable

from tenuto.text.composition import bare
from tenuto.text.languages import without_region

# Phonemes inside a text, as Piper writes them.
INLINE = re.compile(r"(\[\[[^\[\]]*\]\])")

# Many IPA letters are also in some alphabet (ə in Azerbaijani, ɛ and ɔ in Akan). These are not.
_ONLY_IPA = re.compile("[ˈˌːˑɐɒɕɘɜɝɚɞɟɡɫɬɭɯɰɱɳɸɹɺɻɾʀʁʂʈʌʍʎʏʐʑʝʤʧᵻ]")
_ANY_IPA = re.compile("[\u0250-\u02af]")
# IPA takes these from the Latin and Greek alphabets.
_ALSO_LETTERS = "æçðħŋøœβθχ"
_ALPHABETS = {
    "æø": "da fo nb nn no",
    "æð": "fo is",
    "ç": "az ca crh ku pt sq tk tr",
    "æçœ": "fr",
    "ħ": "mt",
    "βθχ": "el grc",
    "ə": "az",
    "ɓɖɗɛɔɣɲŋʋ": "ak bm ee ff ha kab ln smj tw wo yo",
}


def looks_like_ipa(text: str, by_any_letter: bool = False) -> bool:
    """Whether `text`, outside any [[ ]], is written in phonemes."""
    outside = INLINE.sub("", text)
    return len(_ONLY_IPA.findall(outside)) * 25 > len(outside) or (
        by_any_letter and len(_ANY_IPA.findall(outside)) * 10 > len(outside)
    )


def is_transcription(spoken: str, word: str, language: str) -> bool:
    """Whether `spoken` gives `word` in IPA, and not respelled in the letters of `language`."""
    if _ONLY_IPA.search(spoken):
        return True
    family = without_region(language)
    own = "".join(letters for letters, names in _ALPHABETS.items() if family in names.split())
    if _ANY_IPA.search("".join(letter for letter in spoken if letter not in own)):
        return True
    # "Søren" and "façade" are spellings, if foreign ones.
    foreign = set(spoken) & set(_ALSO_LETTERS) - set(own + word.lower())
    return bool(foreign and re.fullmatch(rf"[a-z{_ALSO_LETTERS}{own}\u0300-\u036f '’:.-]+", spoken))


def sounds_in(spoken: str) -> str:
    """Phonemes or letters, without spaces, punctuation and the marks of stress and length."""
    return re.sub("[ˈˌː]", "", bare(spoken))


def sparing_phonemes(text: str, cut: Callable[[str], Iterable[str]]) -> list[str]:
    """The pieces that `cut` makes of `text`. It sees a NUL in place of each [[ ]]."""
    blocks = iter(INLINE.findall(text))
    pieces = cut(INLINE.sub("\0", text.replace("\0", " ")))
    return [re.sub("\0", lambda _: next(blocks).replace("\0", " "), piece) for piece in pieces]
