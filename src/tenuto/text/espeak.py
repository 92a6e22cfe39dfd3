"""Phonemes from espeak-ng, through the code that Piper's runtime uses when it speaks."""

import re
import unicodedata
from functools import cache
from itertools import chain
from typing import Any, cast

from piper import PhonemeType, PiperConfig, PiperVoice

from tenuto.errors import InputError
from tenuto.text.espeak_data import data_folder
from tenuto.text.ipa import INLINE

Clusters = tuple[tuple[str, ...], ...]

# One begins with a vowel, which changes the word before it: "the", or a French liaison.
_STAND_INS = ("Mofalop", "Ofilop")
_VOWEL_FIRST = re.compile("[ˈˌ]?[aeiouyæøœɐɑɒɔəɘɚɛɜɝɤɨɪɯɵʉʊʌʏᵻ]")


def espeak_voice(language: str) -> str:
    """espeak-ng's own name for a language code: en for en-GB, fr for fr-FR."""
    code = language.lower().replace("_", "-")
    family, _, region = code.partition("-")
    return (
        family if family == region else {"en-gb": "en", "no": "nb", "zh-cn": "cmn"}.get(code, code)
    )


@cache
def _runtime(language: str) -> PiperVoice:
    config = PiperConfig(
        num_symbols=0,
        num_speakers=1,
        sample_rate=0,
        espeak_voice=espeak_voice(language),
        phoneme_id_map={},
        phoneme_type=PhonemeType.ESPEAK,
    )
    # Phonemising needs no network, so the voice gets no ONNX session.
    runtime = PiperVoice(session=cast(Any, None), config=config, espeak_data_dir=data_folder())
    try:
        # A voice whose dictionary is not in the wheel loads, and then says nothing.
        speaks = any(runtime.phonemize("1 mama"))
    except RuntimeError:
        speaks = False
    if not speaks:
        raise InputError(
            f"language: espeak-ng has no voice {language!r}. Use a code such as en-us, de or pt-br."
        )
    return runtime


def phonemise(text: str, language: str, clusters: Clusters = ()) -> list[list[str]]:
    """The symbols of each sentence: decomposed IPA code points, spaces and punctuation.

    What stands in [[ ]] is taken for phonemes. Each of `clusters` becomes one symbol.
    """
    # espeak-ng reads a C string, which ends at a NUL.
    text = text.replace("\0", " ")
    read = _around_phonemes if INLINE.search(text) else _espeak
    sentences = [unicodedata.normalize("NFD", each) for each in read(text, language) if each]
    merged = sorted(("".join(cluster) for cluster in clusters), key=len, reverse=True)
    symbol = re.compile("|".join([*map(re.escape, merged), "."]), re.DOTALL)
    return [symbol.findall(sentence) for sentence in sentences]


def _espeak(text: str, language: str) -> list[str]:
    runtime = _runtime(language)
    sentences = runtime.phonemize(text)
    if ".." in text:
        # espeak-ng keeps the second dot of a closing "..", and would say it before the next.
        runtime.phonemize(" ")
    return ["".join(sentence) for sentence in sentences]


def _around_phonemes(text: str, language: str) -> list[str]:
    """Each [[ ]] is read as a made-up word, whose sounds are then exchanged.

    Read piece by piece, "a [[vˈɔɪs]]" would begin with the name of the letter A.
    """
    parts = INLINE.split(text)
    given = [block[2:-2].strip() for block in parts[1::2]]
    if not "".join(parts[::2]).strip():
        return [" ".join(given)]
    parts[1::2] = [_STAND_INS[bool(_VOWEL_FIRST.match(phonemes))] for phonemes in given]
    heard = _stand_in_sounds(language).split("\0".join(_espeak("".join(parts), language)))
    if len(heard) != len(given) + 1:
        return _espeak(text, language)
    return "".join(chain.from_iterable(zip(heard, [*given, ""], strict=True))).split("\0")


@cache
def _stand_in_sounds(language: str) -> re.Pattern[str]:
    sounds = (re.sub("[ˈˌ]", "", "".join(_espeak(word, language))).strip() for word in _STAND_INS)
    return re.compile("|".join("".join(f"[ˈˌ]?{re.escape(s)}" for s in each) for each in sounds))
