import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.models.styletts2.symbols import transcribe
from tenuto.text.english.words import cardinal
from tenuto.text.front_end import FrontEnd
from tenuto.text.normalising import normalise, with_plain_pauses

ENGLISH = FrontEnd.default("en-us")
LETTERS = ENGLISH.model_copy(update={"units": "characters"})

READINGS = """
£40 = forty pounds
$5.50 = five dollars and fifty cents
$1, $0.99 or £1.01 = one dollar, ninety-nine cents or one pound and one penny
$5 million, £2bn = five million dollars, two billion pounds
$5-$10 for a $5 bill = five to ten dollars for a five dollar bill
40€, 50p, -$3 = forty euros, fifty pence, minus three dollars
$1987 = one thousand nine hundred eighty-seven dollars
7:00 or 7:05 or 19:00 = seven o'clock or seven oh five or nineteen hundred
9:00-5:00 = nine o'clock to five o'clock
7.30pm = seven thirty P M
a 3:1 win = a 3 to 1 win
1987, 1905, 1900 = nineteen eighty-seven, nineteen oh five, nineteen hundred
2005, 2024 = two thousand five, twenty twenty-four
1914–18 = nineteen fourteen to eighteen
the 1980s and '90s = the nineteen eighties and nineties
the 1987 elections = the nineteen eighty-seven elections
Jan. 5, 2024 = January fifth, twenty twenty-four
on 5 March = on the fifth of March
2024-03-05 = March fifth, twenty twenty-four
Henry VIII = Henry the eighth
Elizabeth I was queen. = Elizabeth the first was queen.
Louis XIV's son = Louis the fourteenth's son
World War I, Chapter IV, Rocky II = World War one, Chapter four, Rocky two
I did *not* say **so** or _that_. = I did not say so or that.
# See [this](https://example.com) = See this
2*3 and/or ~5 = 2 times 3 and or about 5
No. 5 or #1 = number 5 or number 1
1/2, 2 3/4, 1½, 24/7 = one half, 2 and three quarters, 1 and a half, twenty-four seven
1 kg, 3-4 km, -5 °F = one kilogram, 3 to 4 kilometers, minus five degrees Fahrenheit
555-1234 = five five five, one two three four
Mrs. Lee met Dr. J. R. Jones. = Mrs Lee met Doctor J R Jones.
St. Paul's on Baker St. is shut. = Saint Paul's on Baker Street is shut.
Ms. Lee vs. Prof. Ray, Jr. = Miz Lee versus Professor Ray, Junior.
John A. Smith, e.g. = John eigh Smith, for example
Fig. 3, pp. 3-4 = figure 3, pages 3 to 4
"""


@pytest.mark.parametrize("row", READINGS.strip().splitlines())
def test_english_is_put_into_words(row):
    written, spoken = row.split(" = ")
    assert normalise(written, "en-us") == spoken
    assert ENGLISH.utterance(written) == ENGLISH.utterance(spoken)
    assert transcribe(written, "en-us", {}) == transcribe(spoken, "en-us", {})


@pytest.mark.parametrize(
    "text",
    [
        "1234 apples, 1,987 pears, 19870, 3.14, the 21st, 1.2.3 and COVID-19",
        "I told Mary I was late for the part I like. So do I. Nobody else does.",
        "Malcolm X wore XL in DC, and Xi had a CD MIX.",
        "See www.example.com or a.b@co.uk for snake_case.",
        "Gen Z said no. Take Plan B. Bob did.",
        "[[mˈɪstɚ. 1987 *]]",
    ],
)
def test_what_is_read_well_stays(text):
    assert normalise(text, "en-us") == text


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Mrs. Lee met Dr. J. R. Jones in St. Louis.", 1),
        ("J.R.R. Tolkien, Ph.D., met the U.S. Army at 7 a.m. Monday.", 1),
        ("He lives on Baker St. Nobody calls.", 2),
        ("We came to the U.S. It was 7 p.m. Bob left.", 3),
        ("Pens, ink, etc. Buy them.", 2),
        ("He waited... Nobody came.", 2),
    ],
)
def test_sentences_end_only_where_they_end(text, sentences):
    assert len(ENGLISH.sentences(text)) == len(LETTERS.sentences(text)) == sentences


@pytest.mark.parametrize("language", ["en-us", "de"])
@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("Halt... Stop", "Halt. Stop"),
        ("Halt…stop", "Halt, stop"),
        ('"Halt . . ." stop', '"Halt," stop'),
        ("...Halt...?", "Halt?"),
        ("*Halt*", "Halt"),
    ],
)
def test_an_ellipsis_is_a_pause_and_emphasis_is_silent(language, text, same_as):
    voice = FrontEnd.default(language)
    assert voice.sentences(text) == voice.sentences(same_as)


def test_only_english_gets_english_words():
    assert normalise("Dr. No, 1987, 7:00, 40€", "de") == "Dr. No, 1987, 7:00, 40€"


def test_the_dialect_decides_the_order_of_a_date():
    assert normalise("3/5/2024", "en-us").startswith("March fifth")
    assert normalise("3/5/2024", "en-gb").startswith("May third")


def test_the_lexicon_wins():
    lexicon = {"1987": "one nine", "VIII": "[[vˈiː]]", "Dr.": "drive", "Nguyễn": "[[wˈɪn]]"}
    text, same_as = "Dr. Ray, Henry VIII, 1987, St. Nguyễn", "drive Ray, Henry [[vˈiː]], one nine"
    same_as += ", Saint [[wˈɪn]]"
    assert ENGLISH.speaking("en-us", lexicon).sentences(text) == ENGLISH.sentences(same_as)
    assert transcribe(text, "en-us", lexicon) == transcribe(same_as, "en-us", {})


def test_a_voice_of_letters_gets_every_number_in_words():
    spoken = "Missus A Lee, twenty-first, five percent of one thousand two hundred"
    assert "".join(LETTERS.utterance("Mrs. A. Lee, 21st, 5% of 1,200")) == spoken


PARTS = [*"0159$£.,:/-–*_ \n'IVXA…%½", "00", "1987", "St", "Dr.", "May ", "pm", "km", "Henry "]


@given(st.lists(st.sampled_from([*PARTS, "[[ə1]]", " word "]), max_size=14).map("".join))
def test_no_word_or_phoneme_is_lost_and_no_digit_left_to_a_voice_of_letters(text):
    spoken = with_plain_pauses(normalise(text, "en-us", in_phonemes=False))
    assert [spoken.count(part) for part in ("word", "[[ə1]]")] == [
        text.count(part) for part in ("word", "[[ə1]]")
    ]
    assert not any(map(str.isdigit, spoken.replace("[[ə1]]", "")))


@given(st.integers(2, 10**9), st.integers(2, 99))
def test_any_amount_keeps_its_value(dollars, cents):
    spoken = f"{cardinal(dollars)} dollars and {cardinal(cents)} cents"
    assert normalise(f"${dollars:,}.{cents:02}", "en-us") == spoken
