import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.errors import InputError
from tenuto.text.front_end import FrontEnd
from tenuto.text.lexicon import apply_lexicon, read_lexicon, warn_if_edited
from tenuto.text.pronunciation import to_ipa

LEXICON = {"tenuto": "[[tɛnˈuːtoʊ]]", "US": "you ess", "new york": "[[nˈuːjɔɹk]]", "don": "dawn"}
ENGLISH = FrontEnd.default("en-us").speaking("en-us", LEXICON)


def read(tmp_path, content, language="en-us"):
    (tmp_path / "words.txt").write_text(content, encoding="utf-8")
    return read_lexicon(tmp_path / "words.txt", language)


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


TABLE = {"1,000": "one thousand", "cat": "[[kæt]]", "etc": "and so on, and on"}


@pytest.mark.parametrize(
    "content",
    [
        "1,000|one thousand\ncat|kæt\netc|and so on, and on",
        "word|respelling\n1,000|one thousand\ncat|/kæt/\netc|and so on, and on # rare",
        '"1,000",one thousand\ncat,kæt\netc,"and so on, and on"',
        '"1,000",one thousand\ncat,kæt\netc,and so on, and on',
        '"1,000", one thousand\ncat, kæt\netc, "and so on, and on"',
        "1,000;one thousand;;\r\n;;;\r\ncat;kæt;;\r\netc;and so on, and on;;",
        "1,000\tone thousand\ncat\t\t\tkæt\netc\t\tand so on, and on",
        '"1,000|one thousand"\ncat|kæt\n"etc|and so on, and on"',
        'Word,Say as,Notes\n"1,000",one thousand,ask Bo\ncat,[kæt]\netc,"and so on, and on","a\nb"',
        "My words\n\nNo.;Notes;Pronunciation;Term\n1;;one thousand;1,000\n2;a pet;kæt;cat\n"
        "No.;Notes;Pronunciation;Term\n3;;and so on, and on;etc",
        'word,say,notes\n"1,000",one thousand\ncat,kæt\netc,"and so on, and on", rare',
        "# word|pronunciation|notes\n1,000|one thousand|why\ncat|kæt\netc|and so on, and on|",
        "word|ipa|respelling\n1,000||one thousand\ncat|kæt|kat\netc||and so on, and on",
        "| word | spoken |\n|--|--|\n| 1,000 | one thousand |\n| cat | kæt |\n"
        "| etc | and so on, and on |",
    ],
)
def test_every_way_of_saving_gives_the_same_entries(tmp_path, content):
    lexicon = read(tmp_path, content)
    assert lexicon == TABLE
    assert apply_lexicon("Take 1 pill of 1,000", lexicon) == "Take 1 pill of one thousand"


@pytest.mark.parametrize(
    ("row", "language", "spoken"),
    [
        ("thing|θiŋ", "en-us", "[[θiŋ]]"),
        ("them|ðem", "en-gb", "[[ðem]]"),
        ("Soren|Søren", "en-us", "Søren"),
        ("façades|façade s", "en-us", "façade s"),
        ("cat|kæt", "da", "kæt"),
        ("cat|kˈæt", "da", "[[kˈæt]]"),
        ("CA|ça", "fr-fr", "ça"),
        ("AZ|azərbaycan", "az", "azərbaycan"),
        ("word|ipa\nbed|bed", "en-us", "[[bed]]"),
        ("IPA|eye pee ay", "en-us", "eye pee ay"),
        ('"#MeToo"|me too', "en-us", "me too"),
    ],
)
def test_phonemes_are_told_from_the_languages_own_letters(tmp_path, row, language, spoken):
    assert list(read(tmp_path, row, language).values()) == [spoken]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nSQL,sequel,a database", "2: 3 columns, and no header"),
        ("word,respelling,notes\n1,000,one thousand", "2: 1,000 may be one word"),
        ("word,respelling,notes\na,b,c\nd,e,f\netc,and on, and on", "4: .* may go on"),
        ("Word|How it goes\na|b", "1: this may be a header"),
        ("My words, May\nword,respelling\na,b", "2: a header below other rows"),
        ("cat|K AE1 T", "1: .* is ARPAbet"),
        ("word|ipa\nNike|NY-kee", "2: .* is no IPA"),
    ],
)
def test_a_row_that_can_be_read_in_two_ways_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=f"txt:{message}"):
        read(tmp_path, content)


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
    (tmp_path / "words.txt").write_text("a,b,c")
    warn_if_edited(str(tmp_path / "words.txt"), stored)
    assert "txt:1: 3 columns" in caplog.text


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'a,;|\t"\n #/æ1', "word", "ipa", "sep="])).map("".join))
def test_any_text_is_read_or_refused_with_its_file(tmp_path, content):
    try:
        fine = all(word and spoken for word, spoken in read(tmp_path, content).items())
    except InputError as error:
        fine = str(error).startswith(str(tmp_path))
    assert fine
