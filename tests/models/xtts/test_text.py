import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.errors import InputError
from tenuto.models.xtts.text.languages import LANGUAGES, language_tag
from tenuto.models.xtts.text.normalising import normalise
from tenuto.models.xtts.text.reading import pieces_to_speak
from tenuto.models.xtts.text.sentences import spoken_pieces
from tenuto.models.xtts.text.vocabulary import Vocabulary

ENGLISH = Vocabulary.blank().extended(["the thing is there"] * 8, "en", 20)


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [
        ("en", 'Dr. Who’s "21st"', "doctor who’s twenty-first"),
        ("en", "$1,200 & 5%", "one thousand two hundred dollars and five percent"),
        ("en", "*In* 1987 Henry VIII", "in nineteen eighty-seven henry the eighth"),
        ("en", "Mrs. Lee, Main St., 7:00", "misess lee, main street, seven o'clock"),
        ("en", "rooms 1 100", "rooms one one hundred"),
        ("en", "12\u202f000 m", "twelve thousand meters"),
        (
            "en",
            "1234567890123456",
            " ".join(
                ["one two three four five six seven eight nine zero", "one two three four five six"]
            ),
        ),
        ("fr", "2 000 €", "deux mille euros"),
        ("ru", "3 000 книг", "три тысячи книг"),
        ("de", "am 3. Mai 2000. Ende", "am dritte mai zweitausend. ende"),
        ("tr", "İki 2,5", "iki iki virgül beş"),
        ("ar", "٣", "ثلاثة"),
        ("hi", "२५ लोग", "पच्चीस लोग"),
        ("zh-cn", "3个。", "san1ge4,"),
        ("ko", "3 명", "sam myeong"),
        ("ja", "本が3冊", "hon ga sansatsu"),
    ],
)
def test_text_is_written_out(language, text, spoken):
    assert normalise(text, language) == spoken


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(LANGUAGES.keys() - {"zh-cn"})),
    st.text("0123456789 .,$£€%°stº-", max_size=24),
)
def test_no_digit_is_left_in_any_language(language, text):
    assert not any(each.isdigit() for each in normalise(text, language))


def test_there_are_17_languages_by_their_usual_codes():
    assert len(LANGUAGES) == 17
    assert [language_tag(c) for c in ("en-US", "pt_BR", "zh", "ZH-cn")] == [
        *("en", "pt", "zh-cn", "zh-cn")
    ]
    with pytest.raises(InputError, match="not a language's code"):
        language_tag("English")


@pytest.mark.parametrize(
    ("language", "package", "extra"),
    [
        ("zh-cn", "pypinyin", "zh"),
        ("ko", "ko_speech_tools", "ko"),
        ("hi", "indic_numtowords", "hi"),
    ],
)
def test_a_missing_package_names_its_extra(language, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"pip install \"tenuto\[{extra}\]\""):
        normalise("12", language)


def test_a_number_in_a_language_without_rules_is_refused():
    with pytest.raises(InputError, match="'12' cannot be spelled out in sw"):
        normalise("watu 12", "sw")


def test_sentences_end_at_full_stops_and_short_ones_join_a_neighbour():
    text = (
        "Mr. J. Smith came to the U.S. in the spring. No! "
        "He stayed for a long and happy while. And then he went home to his family."
    )
    assert spoken_pieces(text, "en", 400) == [
        "mister j. smith came to the u.s. in the spring. no!",
        "he stayed for a long and happy while.",
        "and then he went home to his family.",
    ]


@given(st.lists(st.sampled_from(["a", "word", "longer,", "end.", "Mr.", "why?", "\n\n"])))
def test_splitting_keeps_every_word_in_order_and_within_the_limit(words):
    pieces = spoken_pieces(text := " ".join(words), "en", 40)
    assert " ".join(pieces) == normalise(text, "en")
    assert all(0 < len(piece) <= 40 for piece in pieces)


def test_a_new_language_leaves_every_known_text_its_ids():
    texts = ["đây là đường đi the other"] * 8
    extended = ENGLISH.extended(texts, "vi", 50)
    assert extended.ids.items() > ENGLISH.ids.items()
    assert extended.languages == ["en", "vi"]
    assert extended.encode("the other thing", "en") == ENGLISH.encode("the other thing", "en")
    assert extended.encode("đây", "vi") == [extended.ids["[vi]"], extended.ids["đây"]]
    assert Vocabulary(extended.description).ids == extended.ids


def test_a_special_token_in_the_text_is_only_text():
    vocabulary = ENGLISH.extended(["[]"], "en", 0)
    assert vocabulary.encode("[en]", "en").count(vocabulary.tag("en")) == 1


@pytest.mark.parametrize(
    ("text", "language", "split", "message"),
    [
        ("привет", "en", True, "no token for 'в' .CYRILLIC SMALL LETTER VE"),
        ("hallo", "de", True, "has not learned de. Choose from en"),
        (" ... ", "en", True, "nothing to speak"),
        ("a b " * 40, "en", False, "160 tokens in one piece, over the limit of 100"),
    ],
)
def test_what_cannot_be_spoken_is_refused(text, language, split, message):
    with pytest.raises(InputError, match=message):
        pieces_to_speak(text, language, ENGLISH, 100, split)


def test_typographic_marks_become_plain_and_unknown_ones_are_named(caplog):
    (piece,) = pieces_to_speak("It’s “so”—{yes}…", "en", ENGLISH, 100, True)
    assert piece.text == "it's so- yes ..."
    assert "LEFT CURLY BRACKET" in caplog.text
