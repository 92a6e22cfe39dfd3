import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.errors import InputError
from tenuto.models.styletts2.symbols import transcribe
from tenuto.text.composition import as_espeak_reads
from tenuto.text.front_end import FrontEnd
from tenuto.text.pronunciation import to_ipa
from tests.text.languages import ORDINARY, first_piper_voice


def read(text, language):
    return "".join(FrontEnd.default(language).utterance(text))


@pytest.mark.parametrize(
    ("language", "text", "phonemes"),
    [
        ("as", "অসমী\u09dfা", "ˈɔχəmˌia"),
        ("bn", "বা\u09dcি", "bˈar.i"),
        ("fa", "معل\u0651\u0650م", "maʔˈallem"),
        ("he", "ש\u05c1\u05b8לו\u05b9ם", "ʃˈalom"),
    ],
)
def test_a_word_is_read_whole_however_it_is_encoded(language, text, phonemes):
    for encoded in (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))):
        assert read(encoded, language) == to_ipa(encoded, language, {"x": "y"}) == phonemes


def test_the_greek_question_mark_stays_one():
    voice = FrontEnd.default("el").speaking("el", {"x": "y"})
    assert "".join(voice.utterance("Τι\u037e")) == "tˈi?"


@given(st.text("aeয\u09bc\u09dfל\u05b8\u05bc\u05c1ب\u0651\u0650\u0301 ", max_size=12))
def test_encoding_for_espeak_changes_no_letter(text):
    same = unicodedata.normalize("NFD", as_espeak_reads(text, "bn"))
    assert same == unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("language", "text", "named"),
    [
        (
            "ja",
            "日本のコーヒー",
            r"'日本' \(kanji or Chinese characters\) in the language ja.*kana",
        ),
        ("ja", "日ほん", "'日'"),
        ("ru", "Nguyễn", "'ễ'"),
        ("ko", "韓國 사람", "'韓國'"),
        ("mr", "日", "'日'"),
        ("cmn", "你好𠮷", r"read '𠮷' \("),
        ("de", "Er sagt Привет", r"'Привет' \(Cyrillic script\)"),
        ("en-us", "Say שלום or สวัสดี", "Hebrew script.*Thai script"),
        ("en-us", "Nguyễn", "LATIN SMALL LETTER E WITH CIRCUMFLEX AND TILDE"),
        ("ru", "сәлем", "CYRILLIC SMALL LETTER SCHWA"),
    ],
)
def test_what_espeak_cannot_read_is_refused_by_name(language, text, named):
    with pytest.raises(InputError, match=named):
        FrontEnd.default(language).sentences(text)
    with pytest.raises(InputError, match=named):
        transcribe(text, language, {})


def test_a_lexicon_or_phonemes_make_kanji_readable():
    voice = FrontEnd.default("ja").speaking("ja", {"日本": "にほん"})
    assert voice.sentences("日本です") == voice.sentences("にほんです")
    assert "nihoɴ" in read("[[nihoɴ]] です", "ja")


def test_ordinary_text_is_refused_in_no_language():
    # Arabic would load a model of vowels.
    others = [("en-us", "π and Łódź"), ("ru", "США и ь"), ("cmn", "婀娜")]
    for language, text in [*(row for row in ORDINARY if row[0] != "ar"), *others]:
        assert len(read(text, language)) > len(text) / 2


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [("en-us", "button", "bˈʌʔn"), ("de", "Ich", "ɪc"), ("fr", "bon", "bˈɔ"), ("vi", "mẹ", "mˈɛ")],
)
def test_a_voice_of_130_symbols_speaks_without_the_later_marks(language, text, spoken, caplog):
    voice = first_piper_voice(language)
    assert voice.sentences(text) == [list(spoken)]
    assert "lacks the marks" in caplog.text
    # Training keeps the mark, and gives it a row.
    (mark,) = voice.unknown(voice.utterance(text))
    assert voice.extended([mark]).sentences(text) == FrontEnd.default(language).sentences(text)


def test_a_voice_of_130_symbols_loses_no_sound():
    assert first_piper_voice("da").sentences("[[gεñ]]") == [list("ɡɛn")]
    assert first_piper_voice("da").sentences("[[ʧ]]") == [["ʧ"]]
