"""From text to the symbols that StyleTTS 2 and Kokoro read."""

import re
import string
import unicodedata
from collections.abc import Iterator
from typing import Literal

from tenuto.text.ipa import sparing_phonemes
from tenuto.text.legibility import refuse_unreadable
from tenuto.text.lexicon import Lexicon, apply_lexicon
from tenuto.text.pronunciation import for_espeak, punctuated
from tenuto.text.splitting import split_long

# As StyleTTS 2's lists have it; as the kokoro package does; and as Kokoro's other runtimes do.
Spelling = Literal["espeak", "kokoro", "kokoro_espeak"]

BOUNDARY = 0

_IPA = (
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃ"
    "ˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\u0329'ᵻ"
)
_IN_ORDER = '$;:,.!?¡¿—…"«»“” ' + string.ascii_uppercase + string.ascii_lowercase + _IPA
# The apostrophe is listed twice, and the published models learned its second id.
REFERENCE_SYMBOLS = {symbol: index for index, symbol in enumerate(_IN_ORDER)}

_MARKS = re.compile(r'(\.+|[;:,!?¡¿—…"«»“”])')
_BRACKETS = re.compile(r"((?:\s*[()]\s*)+)")
# Marks that Kokoro has no symbol for, and its runtimes drop: all accents but the nasal one.
_NOT_IN_KOKORO = re.compile("[-¡¿«»\u0300-\u0302\u0304-\u036f]")
_SENTENCE_END = re.compile(r'(?<=[.!?…]) (?![.!?…"”»])')
# The models speak a few words alone poorly, so a short sentence joins the next.
_FEWEST_SYMBOLS = 40
_MOST_SYMBOLS = 300

# Kokoro has one symbol for each affricate and each English diphthong, and none for a lax y.
_KOKORO_ANY = {"dʒ": "ʤ", "tʃ": "ʧ", "ʏ": "y"}
_KOKORO_ENGLISH = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "ɔɪ": "Y", "ʔn\u0329": "tᵊn", "n\u0329": "ᵊn"}
_KOKORO_ENGLISH |= {"ɚ": "əɹ", "r": "ɹ", "x": "k", "ɬ": "l"}
_KOKORO_BRITISH = {"əʊ": "Q", "eə": "ɛː", "iə": "ɪə"}
_KOKORO_AMERICAN = {"oʊ": "O", "ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "o": "ɔ", "ɾ": "T", "ʔ": "t"}
# Then the kokoro package's dictionary differs from espeak-ng in these ways most often.
_SMALL_WORDS = "[ʌɒ]v|[ɪɔɒ]n|fəɹ?|ð?[æa]t|wɪð|fɹ[ʌɒ]m|w[ʌɒ]z|tə|hɐ[dzv]"
_KOKORO_WORDS = {
    rf"(?<!\S)({_SMALL_WORDS})(?=(ð[əɪ]|ɐn?|bɪn|biː?)(?!\S))": r"\1 ",
    r"(?<!\S)ðɪ(?!\S)": "ði",
    r"\Bɐ|ɐ(?!n?\b)": "ə",
    r"(?<=[pbtdkɡfvszʃʧT])ə(?=l[dz]?\b)|(?<=[ptdkszvʧ])ə(?=n[dtz]?\b)": "ᵊ",
    "ɹɹ": "ɹ",
}


def transcribe(
    text: str,
    language: str,
    lexicon: Lexicon,
    spelling: Spelling = "espeak",
    normalises: bool = True,
) -> str:
    """IPA with stress marks, written as the lists that the model learned from write it."""
    text = for_espeak(apply_lexicon(text, lexicon), language, normalises)
    if normalises:
        refuse_unreadable(text, language)
    read = _with_brackets if spelling == "kokoro_espeak" else punctuated
    ipa, code = read(text, language), language.lower().replace("_", "-")
    if is_english := code.partition("-")[0] == "en":
        # Newer espeak-ng marks a glide between vowels, which the published models never saw.
        ipa = ipa.replace("ʲ", "")
    if spelling == "espeak":
        return " ".join(_MARKS.sub(r" \1 ", ipa).split())
    if spelling == "kokoro_espeak":
        return _NOT_IN_KOKORO.sub("", ipa)
    changes = dict(_KOKORO_ANY)
    if is_english:
        changes |= _KOKORO_ENGLISH | (_KOKORO_AMERICAN if code == "en-us" else _KOKORO_BRITISH)
    for theirs, kokoros in changes.items():
        ipa = ipa.replace(theirs, kokoros)
    for pattern, kokoros in _KOKORO_WORDS.items() if is_english else ():
        ipa = re.sub(pattern, kokoros, ipa)
    return ipa


def _with_brackets(text: str, language: str) -> str:
    """kokoro-onnx keeps round brackets, and reads what is between them by itself."""
    parts = sparing_phonemes(" ".join(text.split()), _BRACKETS.split)
    parts[::2] = [punctuated(part, language) for part in parts[::2]]
    return "".join(parts)


def is_sound(symbol: str) -> bool:
    """False for punctuation, spaces and the like, which speech can do without."""
    return unicodedata.category(symbol)[0] in "LMN"


def pieces(symbols: str, most: int) -> Iterator[str]:
    """Stretches to speak one at a time, of at most `most` symbols each."""
    joined = [""]
    for sentence in _SENTENCE_END.split(symbols):
        if len(joined[-1]) < _FEWEST_SYMBOLS:
            joined[-1] += " " + sentence
        else:
            joined.append(sentence)
    for stretch in joined:
        for piece in split_long(stretch.strip(), min(most, _MOST_SYMBOLS)):
            if any(map(is_sound, piece)):
                yield "".join(piece).strip()
