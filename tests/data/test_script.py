import random
import re
import textwrap
from itertools import pairwise

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import tenuto
from tenuto.data.preparing.cuts import Span
from tenuto.data.preparing.script import following, reading
from tenuto.data.preparing.script.following import Follower
from tenuto.data.preparing.script.reading import Break, Script
from tenuto.data.prompting.passages import english_prompts
from tenuto.errors import InputError
from tenuto.listening.whisper import Heard
from tests.data.recordings import (
    against_the_truth,
    clip_of,
    in_a_row,
    scripted_reading,
    transcripts,
)

LINES = ['Mr. Bell paid £800, and said "no".', "Is it raining -- or not?", "Yes."]


def script_of(tmp_path, text, language="en"):
    (path := tmp_path / "script.txt").write_text(text, encoding="utf-8")
    return Script(path, language)


def units(script, least=Break.LINE):
    ends = [at for at in range(len(script.words) + 1) if script.break_at(at) >= least]
    return [script.text(*pair) for pair in pairwise(ends)]


def each(pattern, change=str):
    return "".join(pattern.format(n=n, text=change(text)) for n, text in enumerate(LINES, 1))


@pytest.mark.parametrize(
    "text",
    [
        each("{text}\n"),
        each("  {text}  \r\n\r\n"),
        each("{n}. {text}\n"),
        each("{n} {text}\n"),
        each("{n}.{text}\n"),
        each("({n}) {text}\n"),
        each("- {text}\n"),
        each("> `{text}`[^{n}]\n\n![A picture](a.png)\n\n"),
        "file|text|speaker\n" + each("take_{n}|{text}|Anna\n"),
        each("{n}.mp3\t{text}\t2\tfemale\ten\n"),
        "id,text\n"
        + each('{n},"{text}"\n', lambda t: t.replace('"', '""')).replace('"Yes."', "Yes."),
        each("{n}\n00:00:0{n},000 --> 00:00:0{n},500\nAnna Roth: (sighs) {text}\n\n"),
        each("{n}\n00:00:0{n},000 --> 00:00:0{n},500\nSPEAKER_0{n}: {text}\n\n"),
        each("{n}\n00:00:0{n},000 --> 00:00:0{n},500\n[SPEAKER_00]: {text}\n\n"),
        each("take_{n}|{text}\n"),
        each("wavs/{n}.wav|Anna|{text}\n"),
        each("000{n}\t{text}\n"),
        each("arctic_a000{n} {text}\n"),
        each('( a{n} "{text}" )\n', lambda text: text.replace('"', '\\"')),
        each('{n}.wav,"{text}"\n', lambda text: text.replace('"', '""')),
        each("{n}\n00:00:0{n},000 --> 00:00:0{n},500\n<i>{text}</i>\n\n"),
        each("{n}\n00:00:0{n},000 --> 00:00:0{n},500\n{{\\an8}}- ANNA: {text}\n[music]\n"),
        "WEBVTT\n\nNOTE by me\n\n"
        + each(
            "cue-{n}\n00:0{n}.000 --> 00:0{n}.900 line:0\n<v Anna>{text}\n\n",
            lambda text: text.replace('"', "&quot;").replace(", ", ",\n"),
        ),
    ],
)
def test_every_form_of_a_script_gives_the_same_lines(tmp_path, text):
    assert units(script_of(tmp_path, text)) == LINES


def test_rolling_captions_are_read_once(tmp_path):
    cues = [" \none two", "one two\n ", "one two\nthree four", "three four\n ", "three four\nfive"]
    text = "".join(f"00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n\n" for n, cue in enumerate(cues))
    assert units(script_of(tmp_path, text), Break.CLAUSE) == ["one two", "three four", "five"]


def test_a_wrapped_line_ends_nothing_and_a_heading_does(tmp_path):
    prose = "It was late in the evening when Mr. Bell came home—wet, tired and cross—to find " * 4
    script = script_of(tmp_path, f"# Chapter 1\n\n{textwrap.fill(prose + 'it.', 40)}")
    assert units(script) == ["Chapter 1", prose + "it."]
    assert (script.words[-1].line, script.text(12, 13)) == (11, "home—")


def test_wrapped_prose_may_have_verse_items_and_hyphens_in_it(tmp_path):
    prose = [
        "We sang a song on the way that was well-",
        "known to all who lived in the valley of",
        "Kent:",
    ]
    verse = ["Roses are red,", "Violets are blue,", "And so are you."]
    lines = [*prose, "", *verse, "", "1. one", "2. and", "  two"]
    whole = "We sang a song on the way that was well-known to all who lived in the valley of Kent:"
    assert units(script_of(tmp_path, "\n".join(lines))) == [whole, *verse, "one", "and two"]


@pytest.mark.parametrize(
    "lines",
    [
        ["3 men came.", "20 more followed.", "1984 was long ago."],
        ["B2 bombers flew over us."],
        ["The canoe slid on the planks", "Glue the sheet to the wall", "Rice is served in bowls"],
        ["the canoe slid on the planks", "glue the sheet to the wall", "rice is served in bowls"],
        ["10", "20", "30"],
    ],
)
def test_a_list_keeps_its_lines_and_the_numbers_that_are_spoken(tmp_path, lines):
    assert units(script_of(tmp_path, "\n".join(lines))) == lines


def test_german_speech_may_be_cut_after_its_closing_mark(tmp_path):
    parts = ["»Wie geht es?«", "„Gut.“", "Er ging."]
    assert units(script_of(tmp_path, " ".join(parts), "de"), Break.CLAUSE) == parts


def test_a_language_without_spaces_is_followed_by_its_signs(tmp_path):
    script = script_of(tmp_path, "「今日は雨です。」明日は、晴れ。", "ja")
    assert units(script, Break.CLAUSE) == ["「今日は雨です。」", "明日は、", "晴れ。"]


@settings(max_examples=40)
@given(st.text("ab1 .,;\"'—-«»?\n", max_size=40))
def test_no_word_of_a_script_is_lost(tmp_path_factory, text):
    script = script_of(tmp_path_factory.getbasetemp(), f"Yes\n\nNo\n\nSo {text}")
    kept = script.text(0, len(script.words))
    assert re.sub(r"[^ab]", "", kept) == re.sub(r"[^ab]", "", text)


def test_a_script_that_cannot_be_followed_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has no words"):
        script_of(tmp_path, "* * *\n")
    monkeypatch.setattr(reading, "MOST_CHARACTERS", 5)
    with pytest.raises(InputError, match="has over 5 characters"):
        script_of(tmp_path, "Good morning.")


class Ear:
    """Hears the texts that it is given in place of audio, and is sure of them."""

    def log_likelihoods(self, clip, texts):
        return [0] + [-20] * (len(texts) - 1)


def follow(script, phrases, monkeypatch, max_seconds=15):
    """Each phrase lasts a second for every 15 letters."""
    spans, time = [], 0
    for phrase in phrases:
        spans.append(Span(time, time := time + len(phrase) / 15, pause=0.4))

    def excerpts(wanted):
        for whole in wanted:
            inside = (whole.start <= span.start < whole.end for span in spans)
            yield " ".join(phrase for phrase, holds in zip(phrases, inside, strict=True) if holds)

    monkeypatch.setattr(
        following, "hear", lambda texts, _: (Heard(t, 1, "", 1, None) for t in texts)
    )
    drafts = Follower(script, Ear(), lambda _: None).drafts(
        "talk.wav", spans, (), excerpts, max_seconds
    )
    return [(draft.text, draft.aside) for draft in drafts]


@pytest.mark.parametrize("seed", range(6))
def test_a_reader_who_skips_stumbles_and_goes_back_gets_each_line_once(tmp_path, monkeypatch, seed):
    chance, script = random.Random(seed), script_of(tmp_path, "\n".join(english_prompts()))
    start = chance.randrange(300)
    lines = [line for line in english_prompts()[start : start + 30] if chance.random() < 0.9]
    phrases = []
    for line in [*lines, lines[3]]:
        words = line.split()
        if len(words) > 5 and chance.random() < 0.3:
            phrases.append(" ".join(words[: chance.randrange(1, len(words) - 2)]))
            phrases += ["Oh, sorry, let me do that one over."] * (chance.random() < 0.3)
        phrases += re.split(r"(?<=,) ", line)
    kept = [text for text, aside in follow(script, phrases, monkeypatch) if not aside]
    assert kept == [*lines[:3], *lines[4:], lines[3]]


PROSE = "The rain had stopped, and the road was dry. We went on to the mill, which stood alone."


@pytest.mark.parametrize(
    ("phrases", "kept"),
    [
        # A clause is taken up again, and what came before it stays.
        (
            "The rain had stopped,|and the rod|and the road was dry.",
            ["The rain had stopped,", "and the road was dry."],
        ),
        # The later take is misread, so the earlier one stays.
        (
            "The rain had stopped, and the road was dry.|The rain had gone, and the road was dry.",
            ["The rain had stopped, and the road was dry."],
        ),
        # A sentence is begun again after it was read well.
        (
            "The rain had stopped,|and the road was dry.|The rain had stopped,",
            ["The rain had stopped, and the road was dry."],
        ),
        ("We went on to, to the, the mill, which stood alone.|The rain had stopped, and the", []),
    ],
)
def test_the_last_good_take_stays(tmp_path, monkeypatch, phrases, kept):
    drafts = follow(script_of(tmp_path, PROSE), phrases.split("|"), monkeypatch)
    assert [text for text, aside in drafts if not aside] == kept


def test_a_long_paragraph_is_cut_between_its_sentences(tmp_path, monkeypatch):
    phrases = re.split(r"(?<=[,.]) |(?<=road) ", PROSE)
    drafts = follow(script_of(tmp_path, PROSE), phrases, monkeypatch, max_seconds=5)
    assert [text for text, _ in drafts] == re.split(r"(?<=\.) ", PROSE)


def test_repeated_lines_and_single_words_each_get_a_clip(tmp_path, monkeypatch):
    lines = ["Yes.", "Yes.", "No.", "Is it raining?", "Yes.", "Is it raining?", "Oh!", "No."]
    drafts = follow(script_of(tmp_path, "\n".join(lines)), lines, monkeypatch)
    assert drafts == [(line, None) for line in lines]


@pytest.mark.parametrize("by_chance", [[], ["Chapter one."]])
def test_the_script_of_another_recording_is_refused(tmp_path, monkeypatch, by_chance):
    script = script_of(tmp_path, f"Chapter one.\n\n{PROSE}")
    with pytest.raises(InputError, match=r"talk.wav does not follow .*script.txt"):
        follow(script, by_chance + ["Nobody has ever bought such cheese."] * 4, monkeypatch)


@pytest.mark.full
def test_a_real_reading_with_slips_gives_the_scripts_lines(readers, tmp_path):
    speech, times, lines = scripted_reading(*readers, 7, rate=16000)
    soundfile.write(talk := tmp_path / "talk.flac", speech, 16000)
    (script := tmp_path / "script.txt").write_text("\n".join(lines), encoding="utf-8")
    how = {"script": script, "settings": {"whisper": "base"}}
    prepared = tenuto.prepare(talk, out := tmp_path / "data", **how)
    found = against_the_truth(out, times)
    assert found == {"exact": 7, "with_a_false_start": 0, "with_the_other_reader": 0}
    (skipped,) = set(lines) - {text for _, text, _, _ in times}
    assert prepared.unread == (out / "unread.txt").read_text("utf-8").splitlines() == [skipped]
    assert len(prepared.set_aside) == 4
    assert tenuto.prepare(talk, out, **how) == prepared


@pytest.mark.full
def test_a_misread_word_is_left_out_and_a_hard_name_is_not(readers, tmp_path):
    texts, names = transcripts(readers[0]), ("WS-10", "WS-11")
    speech, _ = in_a_row([("", "", clip_of(readers[0], n, 16000)) for n in names], 0.5, 16000)
    soundfile.write(talk := tmp_path / "talk.flac", speech, 16000)
    text = "\n".join(texts[name] for name in names).replace("safety", "comfort")
    (script := tmp_path / "script.txt").write_text(text, encoding="utf-8")
    prepared = tenuto.prepare(talk, tmp_path / "data", script=script, settings={"whisper": "base"})
    assert list(transcripts(prepared.folder).values()) == [texts["WS-10"]]
    assert list(prepared.set_aside.values()) == [
        "it differs from line 2: Whisper hears 'safety' where the script has 'comfort'"
    ]
