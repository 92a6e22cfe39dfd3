import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.errors import InputError
from tenuto.text.front_end import FrontEnd
from tenuto.text.splitting import split_long

ENGLISH = FrontEnd.default("en-us")


def test_a_sentence_is_framed_as_piper_frames_it():
    assert ENGLISH.sentences("Hi. Go, now!") == [list("hˈaɪ."), list("ɡˈoʊ, nˈaʊ!")]
    assert ENGLISH.encode(list("hˈaɪ.")) == [1, 0, 20, 0, 120, 0, 14, 0, 74, 0, 10, 0, 2]


def test_a_clip_of_two_sentences_is_one_sequence():
    assert "".join(ENGLISH.utterance("Hi. Go!")) == "hˈaɪ. ɡˈoʊ!"


def test_text_after_a_nul_is_not_lost():
    assert ENGLISH.utterance("one\0two") == ENGLISH.utterance("one two")


def test_one_text_does_not_leak_into_the_next():
    ENGLISH.utterance("wait..")
    assert "".join(ENGLISH.utterance("go")) == "ɡˈoʊ"


def test_an_unknown_language_is_named():
    with pytest.raises(InputError, match="no voice 'klingonese'"):
        FrontEnd.default("klingonese").sentences("Hello")


@pytest.mark.parametrize(("code", "voice"), [("en-gb", "en"), ("fr-fr", "fr"), ("en_US", "en-us")])
def test_usual_language_codes_find_their_voice(code, voice):
    assert FrontEnd.default(code).sentences("car") == FrontEnd.default(voice).sentences("car")


def test_a_title_ends_no_sentence_in_coquis_dialect():
    changes = {"dialect": "coqui", "units": "characters", "cleaner": "english_cleaners"}
    assert ENGLISH.model_copy(update=changes).sentences("Dr. No.") == [list("doctor no.")]


def test_coquis_dialect_cleans_and_keeps_letters_whole():
    german = ENGLISH.model_copy(update={"dialect": "coqui", "language": "de"})
    assert "".join(german.utterance("«ich»")) == "«ɪç»"
    letters = german.model_copy(update={"units": "characters", "cleaner": "multilingual_cleaners"})
    assert letters.sentences('Gru\u0308n; "Ja"!  Nein') == [list("grün, ja!"), list("nein")]


def test_new_symbols_get_free_ids_and_pipers_own_where_it_has_one():
    without = {symbol: ids for symbol, ids in ENGLISH.symbols.items() if symbol != "ʷ"}
    extended = ENGLISH.model_copy(update={"symbols": without}).extended(["ʱ", "ʷ", "ᵝ"])
    assert [extended.symbols[symbol] for symbol in "ʱʷᵝ"] == [(166,), (160,), (167,)]


@given(st.text("ab ,", max_size=200), st.integers(4, 40))
def test_splitting_loses_nothing_and_respects_the_limit(text, most):
    pieces = list(split_long(list(text), most))
    assert "".join(map("".join, pieces)) == text
    assert all(len(piece) <= most for piece in pieces)


def test_splitting_prefers_the_end_of_a_clause():
    assert list(map("".join, split_long("aa bb, cc dd ee", 12))) == ["aa bb, ", "cc dd ee"]


def test_an_accent_sounds_the_same_however_it_is_encoded():
    sounds = FrontEnd.default("en-us").sentences
    assert sounds("cafe\u0301") == sounds("caf\u00e9")
