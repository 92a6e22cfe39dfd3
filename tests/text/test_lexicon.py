import pytest

from tenuto.errors import InputError
from tenuto.text.front_end import FrontEnd
from tenuto.text.lexicon import apply_lexicon, read_lexicon, warn_if_edited
from tenuto.text.pronunciation import to_ipa

LEXICON = {"tenuto": "[[tɛnˈuːtoʊ]]", "US": "you ess", "new york": "[[nˈuːjɔɹk]]", "don": "dawn"}
ENGLISH = FrontEnd.default("en-us").speaking("en-us", LEXICON)


def read(tmp_path, content):
    (tmp_path / "words.txt").write_text(content, encoding="utf-8")
    return read_lexicon(tmp_path / "words.txt")


def test_entries_fit_whole_words_and_capitals_only_themselves():
    assert apply_lexicon("TENUTO, tenutos, us US; New  York don't [[don]] Don", LEXICON) == (
        "[[tɛnˈuːtoʊ]], tenutos, us you ess; [[nˈuːjɔɹk]] don't [[don]] dawn"
    )


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("A [[vˈɔɪs]], a [[vˈɔɪs]]. [[vˈɔɪs]] two!", "A voice, a voice. Voice two!"),
        ("Eat the [[ˈæpəl]].", "Eat the apple."),
        ("[[ɡˈoʊ]]", "go"),
    ],
)
def test_words_around_phonemes_sound_as_in_a_sentence(text, same_as):
    assert ENGLISH.sentences(text) == ENGLISH.sentences(same_as)
    assert to_ipa(text, "en-us") == to_ipa(same_as, "en-us")


@pytest.mark.parametrize("language", ["de", "fr", "es", "ru", "hi", "pl", "cmn", "pt-br"])
def test_phonemes_pass_through_in_any_language(language):
    assert to_ipa("1 [[ʃˈuːʃ]], 2", language).count("ʃˈuːʃ,") == 1


def test_a_cleaner_spares_phonemes():
    coqui = ENGLISH.model_copy(update={"dialect": "coqui", "cleaner": "english_cleaners"})
    assert "".join(coqui.utterance("Go: Tenuto")) == "ɡˈoʊ, tɛnˈuːtoʊ"


def test_a_voice_of_letters_takes_respellings_only():
    letters = FrontEnd.default("en-us").model_copy(update={"units": "characters"})
    assert letters.speaking("en", {"dr": "doctor"}).utterance("Dr") == list("doctor")
    with pytest.raises(InputError, match="Respell tenuto, new york"):
        letters.speaking("en", LEXICON)


def test_a_lexicon_stays_with_its_language():
    assert ENGLISH.speaking("en-gb", {"don": "dun"}).lexicon == LEXICON | {"don": "dun"}
    assert ENGLISH.speaking("de", {}).lexicon == {}


def test_a_lexicon_file_as_people_type_it(tmp_path):
    content = "word,pronunciation\n# names\n\nAda\t/'eɪdə/\nSQL | sequel\ngif;[[gɪf]]\nabe ˈeɪb\n"
    expected = {"Ada": "[[ˈeɪdə]]", "SQL": "sequel", "gif": "[[ɡɪf]]", "abe": "[[ˈeɪb]]"}
    assert read(tmp_path, content) == expected


def test_bad_entries_are_named_by_line(tmp_path):
    with pytest.raises(InputError, match=r"(?s)txt:2: 'a' has two.*txt:3: expected a word"):
        read(tmp_path, "a|b\na|c\nalone")


@pytest.mark.parametrize("line", ["ˈeɪdə|Ada", "My words"])
def test_swapped_columns_or_a_title_make_no_entry(tmp_path, line):
    with pytest.raises(InputError, match=r"txt:2: .* Write word\|"):
        read(tmp_path, f"sep=|\n{line}\na|b")


def test_an_edit_after_the_start_is_pointed_out(tmp_path, caplog):
    stored = read(tmp_path, "a|b")
    warn_if_edited(str(tmp_path / "words.txt"), stored)
    assert "has changed" not in caplog.text
    warn_if_edited(str(tmp_path / "words.txt"), {"a": "c"})
    assert "has changed" in caplog.text
