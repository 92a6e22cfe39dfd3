import logging
import textwrap
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import tenuto
from tenuto.cli.commands import app
from tenuto.data.prompting.choosing import Reading, Sentence
from tenuto.data.prompting.kinds import NUMBERS, QUESTIONS, REPLIES, kinds_of
from tenuto.data.prompting.passages import english_prompts, sentences_in
from tenuto.data.prompting.sufficiency import sufficiency_of
from tenuto.errors import InputError
from tenuto.quality.texts import SHORT_PHRASES, unseen_sentences
from tenuto.text.composition import bare
from tests.support import UNSEEN, write_dataset

GERMAN = [
    "Der Zug fuhr pünktlich ab, obwohl Herr Dr. Müller noch auf dem Bahnsteig stand.",
    "Wo ist mein Koffer?",
    "Nein.",
    "Sie kaufte zweiundvierzig Äpfel, z. B. für den Kuchen.",
    "Am Abend regnete es über der ganzen Stadt und den Feldern dahinter.",
]


def sounds_in(texts):
    units = sum((Sentence.of(text, "en-us").units for text in texts), Counter())
    return {unit: count for unit, count in units.items() if len(unit) == 1}


def test_two_minutes_have_every_sound_and_kind_and_begin_any_longer_list():
    short = tenuto.prompts(minutes=2)
    assert sounds_in(short).keys() == sounds_in(english_prompts()).keys()
    kinds = Counter(kind for text in short for kind in kinds_of(text, "en"))
    assert all(0.1 < kinds[kind] / len(short) < 0.3 for kind in (QUESTIONS, NUMBERS, REPLIES))
    assert tenuto.prompts(minutes=5)[: len(short)] == short


def test_no_voice_is_judged_on_a_prompt_and_none_has_digits():
    pool = english_prompts()
    judged = {bare(text) for text in (*SHORT_PHRASES, *unseen_sentences(), *UNSEEN)}
    assert [text for text in pool if bare(text) in judged or any(map(str.isdigit, text))] == []
    assert len({*map(bare, pool)}) == len(pool)


def test_the_estimate_is_near_a_real_readers_time(ljspeech):
    clips = tenuto.check(ljspeech).clips
    estimate = sum(Sentence.of(clip.text, "en-us").seconds for clip in clips)
    assert estimate == pytest.approx(sum(clip.seconds for clip in clips), rel=0.15)


def test_what_a_dataset_lacks_is_what_check_asks_for(tmp_path, monkeypatch):
    monkeypatch.setattr("tenuto.workflows.prompting.ENOUGH_MINUTES", 0)
    texts = ["Is the oven still on?", "Good morning.", "See you soon."]
    data = write_dataset(tmp_path / "before", texts)
    said = "\n".join(tenuto.check(data).lines())
    assert "too little speech" in said
    assert "few questions (1), sentences with numbers (0), one-word replies (0)" in said
    assert "`tenuto prompts`" in said
    lacking = tenuto.prompts(data)
    assert texts[0] not in lacking
    assert len(lacking) < 60
    assert sufficiency_of([(text, None, 1) for text in texts + lacking], "en").scarce_kinds == []
    assert tenuto.prompts(write_dataset(tmp_path / "after", texts + lacking)) == []


@pytest.mark.parametrize(
    ("minutes", "words"),
    [([7], "is enough"), ([5], "just enough speech to"), ([9, 2], "too little speech of 1 to")],
)
def test_each_speaker_needs_enough(minutes, words):
    clips = [("Hello.", str(speaker), 60 * each) for speaker, each in enumerate(minutes)]
    assert words in next(sufficiency_of(clips, "en").lines())


@pytest.mark.parametrize(
    ("language", "text", "kinds"),
    [
        ("en", "No one came.", set()),
        ("en", 'She asked, "Twenty-two?"', {QUESTIONS, NUMBERS}),
        ("en", "Why?", {QUESTIONS, REPLIES}),
        ("en", "He left;", set()),
        ("de", "Eine Frau kam.", set()),
        ("de", GERMAN[3], {NUMBERS}),
        ("fr-fr", "Il a vingt et un ans ?", {QUESTIONS, NUMBERS}),
        ("el", "Πού είναι;", {QUESTIONS}),
        ("zh", "今天天气很好。", set()),
    ],
)
def test_kinds_of_sentence(language, text, kinds):
    assert kinds_of(text, language) == kinds


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\n".join(GERMAN), "utf-8"),
        ("\r\n".join(f"{n}. {text}" for n, text in enumerate(GERMAN * 2, 1)), "utf-16"),
        ("KAPITEL EINS\n\n" + textwrap.fill(" ".join(GERMAN), 36) + " Es war 1920.", "cp1252"),
        ("# KAPITEL\n\n*" + " ".join(GERMAN) + "*", "utf-8-sig"),
    ],
    ids=["a list", "numbered, twice", "wrapped prose", "markdown"],
)
def test_a_text_gives_its_sentences_however_it_is_laid_out(tmp_path, text, encoding):
    (path := tmp_path / "buch.txt").write_bytes(text.encode(encoding))
    assert sentences_in(path, "de") == GERMAN


def test_a_short_text_says_what_it_cannot_give(tmp_path, caplog):
    (path := tmp_path / "buch.txt").write_text(
        f"{GERMAN[0]}\nEs war 1920.\nGut ✅.", encoding="utf-8"
    )
    with caplog.at_level(logging.INFO, "tenuto"):
        assert tenuto.prompts(language="de", file=path) == GERMAN[:1]
    for words in ("2 with digits", "no more new sentences", "no questions and no sentences with"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"language": "de"}, "give --file"),
        ({"minutes": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"file": "nowhere.txt"}, "nowhere.txt"),
        ({"settings": {"data.separator": "|"}}, "Give one"),
    ],
)
def test_wrong_input_is_named(options, words):
    with pytest.raises(InputError, match=words):
        tenuto.prompts(**options)


def test_the_command_never_replaces_a_script(tmp_path):
    command = ["prompts", "--minutes", "0.2", "--out", str(out := tmp_path / "script.txt")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert 2 < len(out.read_text(encoding="utf-8").splitlines()) < 10
    assert "exists" in str(CliRunner().invoke(app, command).exception)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from([QUESTIONS, NUMBERS, REPLIES])), st.text("abc")),
        max_size=12,
    )
)
def test_every_candidate_comes_once(made_up):
    candidates = [
        Sentence(str(at), kinds, Counter(sounds), 1.0) for at, (kinds, sounds) in enumerate(made_up)
    ]
    order = [each.text for each in Reading().continued(candidates)]
    assert sorted(order) == sorted(each.text for each in candidates)
