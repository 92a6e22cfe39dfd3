"""Phonemes from espeak-ng, through the code that Piper's runtime uses when it speaks."""

from functools import cache
from typing import Any, cast

from piper import PhonemeType, PiperConfig, PiperVoice

from tenuto.errors import InputError

Clusters = tuple[tuple[str, ...], ...]


def espeak_voice(language: str) -> str:
    """espeak-ng's own name for a language code: en for en-GB, fr for fr-FR."""
    code = language.lower().replace("_", "-")
    family, _, region = code.partition("-")
    return (
        family if family == region else {"en-gb": "en", "no": "nb", "zh-cn": "cmn"}.get(code, code)
    )


@cache
def _runtime(language: str, clusters: Clusters) -> PiperVoice:
    config = PiperConfig(
        num_symbols=0,
        num_speakers=1,
        sample_rate=0,
        espeak_voice=espeak_voice(language),
        phoneme_id_map={},
        phoneme_type=PhonemeType.ESPEAK,
        vowel_clusters=set(clusters) or None,
    )
    # Phonemising needs no network, so the voice gets no ONNX session.
    return PiperVoice(session=cast(Any, None), config=config)


def phonemise(text: str, language: str, clusters: Clusters = ()) -> list[list[str]]:
    """The symbols of each sentence: decomposed IPA code points, spaces and punctuation."""
    # espeak-ng reads a C string, which ends at a NUL.
    text = text.replace("\0", " ")
    runtime = _runtime(language, clusters)
    try:
        # espeak-ng keeps the second dot of a closing ".." and would say it before this text.
        runtime.phonemize(" ")
        sentences = runtime.phonemize(text)
    except RuntimeError as error:
        raise InputError(
            f"language: espeak-ng has no voice {language!r}. Use a code such as en-us, de or pt-br."
        ) from error
    return [sentence for sentence in sentences if sentence]
