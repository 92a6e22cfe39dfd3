import json
import logging
import shutil
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import tenuto
from tenuto.cli.commands import app
from tenuto.data import cache
from tenuto.data.outliers import count_sounds
from tenuto.errors import InputError
from tenuto.text.readings import number_reading, numbers_in
from tests.data.recordings import plant_faults
from tests.data.test_corpus import load
from tests.support import TEXTS, hum, write_dataset


def found(report):
    return {(problem.line, problem.kind) for problem in report.problems}


@pytest.fixture(scope="module")
def planted(ljspeech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted") / "data"
    return folder, set(plant_faults(ljspeech, folder).items())


def test_clean_speech_has_no_problem(ljspeech):
    report = tenuto.check(ljspeech)
    assert (report.problems, len(report.clips), round(report.minutes * 60)) == ([], 32, 222)
    assert report.coverage.counts["ə"] > 100
    assert tenuto.check(ljspeech / "styletts2_list.txt").problems == []


def test_the_fast_checks_name_each_planted_fault_and_blame_no_other_clip(planted):
    folder, faults = planted
    report = tenuto.check(folder)
    assert found(report) >= {fault for fault in faults if fault[1] != "transcript"}
    assert {line for line, _ in found(report)} <= {line for line, _ in faults}
    assert '1462 is read as "fourteen sixty-two"' in "\n".join(report.lines())
    assert sum(clips for clips, _ in report.lost.values()) == 32 - len(report.clips) == 10


@pytest.mark.full
def test_whisper_ranks_swapped_transcripts_among_the_worst(planted):
    folder, faults = planted
    report = tenuto.check(folder, transcripts=True, whisper="tiny")
    assert found(report) >= faults
    ranked = [suspect.problem.line for suspect in report.suspects]
    assert set(ranked[:6]) == {10, 13, 14, 20, 25, 30}
    assert "That is the text of LJ001-0030" in report.suspects[ranked.index(25)].problem.message


def test_train_takes_the_clips_that_check_keeps(planted, caplog):
    folder, _ = planted
    report = tenuto.check(folder)
    assert not report.trainable
    with pytest.raises(InputError, match=r"10 of 32 clips cannot be used, 39% of the audio"):
        load(folder)
    with caplog.at_level(logging.WARNING):
        corpus = load(folder, max_left_out=0.5)
    assert [str(clip.audio.source) for clip in corpus.clips] == [c.audio for c in report.clips]
    assert caplog.text.count(": left out LJ001-") == len(report.errors)


def test_a_judgement_can_be_overruled(planted):
    report = tenuto.check(planted[0], settings={"data.keep": ["clipped"]})
    assert [p.severity for p in report.problems if p.kind == "clipped"] == ["warning"]
    assert len(report.clips) == 23


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("CafÃ© noir.", "garbled"),
        ("Caf√© noir.", "garbled"),
        ("#NAME?", "garbled"),
        ("Tom &amp; Jo", "garbled"),
        ('Say \\"hi\\"', "garbled"),
        ("nan", "garbled"),
        ("həloʊ ðeɪ", "ipa"),
        ("{HH AY1} you", "annotation"),
        ("Oh [laughs]", "annotation"),
        ('"Stop now', "quotation"),
        ("Oh [[ʙᵝˈɑː]] no", "symbols"),
        ("...", "text"),
        ("Far too many words for so short a clip.", "limits"),
    ],
)
def test_faults_of_a_text(tmp_path, text, kind):
    report = tenuto.check(write_dataset(tmp_path, [text, *TEXTS]))
    assert {line for line, found_kind in found(report) if found_kind == kind} == {1}


@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (lambda x: x / 10, "level"),
        (lambda x: np.pad(x, (0, 6 * 22050)), "pauses"),
        (lambda x: (x * 10).clip(-1, 1) / 2, "clipped"),
        (lambda x: np.random.default_rng(0).normal(0, 0.1, len(x)), "noise"),
        (lambda x: x[np.abs(x).argmax() - 50 :], "edge"),
    ],
)
def test_faults_of_a_recording(ljspeech, tmp_path, edit, kind):
    lines = (ljspeech / "metadata.csv").read_text().splitlines()[:6]
    for line in lines:
        shutil.copyfile(ljspeech / f"wavs/{line[:10]}.wav", tmp_path / f"{line[:10]}.wav")
    (tmp_path / "metadata.csv").write_text("\n".join(lines))
    path = tmp_path / "LJ001-0004.wav"
    soundfile.write(path, edit(soundfile.read(path)[0]), 22050)
    assert (4, kind) in found(tenuto.check(tmp_path))


def test_repeated_rows_and_twin_speakers_are_warnings(tmp_path):
    write_dataset(tmp_path, speakers=["Bo", "Bo", "BO."])
    with (tmp_path / "metadata.csv").open("a") as manifest:
        manifest.write(f"c0|Bo|{TEXTS[0]}\n")
    report = tenuto.check(tmp_path)
    assert found(report) >= {(3, "speaker"), (7, "duplicate")}
    assert (report.errors, len(report.clips)) == ([], 7)


def test_a_copied_row_whose_text_was_not_changed_is_pointed_out(tmp_path):
    report = tenuto.check(write_dataset(tmp_path, ["Is it so, or is it not?"] * 3, ["Ann", "Bo"]))
    assert [problem.line for problem in report.problems if problem.kind == "duplicate"] == [3]


def test_words_in_a_column_of_phonemes_are_an_error(tmp_path):
    report = tenuto.check(write_dataset(tmp_path, ["həlˈoʊ ðˈɛɹ", "ɡˈʊd mˈɔːɹnɪŋ", "So it goes"]))
    assert [(problem.line, problem.kind) for problem in report.errors] == [(3, "ipa")]


@pytest.mark.parametrize(
    ("number", "language", "reading"),
    [
        ("1984", "en-us", '"nineteen eighty-four"'),
        ("15th", "en-us", '"fifteenth"'),
        ("100", "de", '"einhundert"'),
        ("007", "en-us", "[[zˈiəɹoʊzˈiəɹoʊ sˈɛvən]]"),
    ],
)
def test_a_number_is_shown_in_words_only_if_it_is_read_so(number, language, reading):
    assert number_reading(number, language) == reading


def test_a_number_is_shown_with_the_words_that_decide_its_reading():
    text = "In 1987 on March 5 at 7:00 pm, 1234 apples cost $5 million or 12 cats."
    expected = ["1987", "March 5", "7:00 pm", "1234 apples", "$5 million", "12"]
    assert list(numbers_in(text, "en-us")) == expected


@pytest.mark.parametrize("model", ["vits", "styletts2"])
def test_what_espeak_cannot_read_costs_only_its_clip(tmp_path, model):
    data = write_dataset(
        tmp_path / "data", ["おはようさん。", "日本。", "さようなら。", "本をよみます。"]
    )
    (tmp_path / "words.txt").write_text("本|ほん\n", encoding="utf-8")
    settings = {"data.lexicon": tmp_path / "words.txt"}
    for _ in ("fresh", "cached"):
        report = tenuto.check(data, model=model, language="ja", settings=settings)
        assert [(problem.line, problem.kind) for problem in report.errors] == [(2, "text")]
        assert "cannot read '日' (kanji" in report.errors[0].message
        assert [clip.text for clip in report.clips] == [
            "おはようさん。",
            "さようなら。",
            "本をよみます。",
        ]


@pytest.mark.parametrize(
    ("text", "sounds"),
    [("[[t̪ˈiɛ1ŋ vˈiɛ6t̪]]", 8), ("[[nˈei5 hˈou25]]", 6), ("ni3 hao3", 5), ("at 42", 12)],
)
def test_a_tone_is_no_sound(text, sounds):
    assert count_sounds(text) == sounds


def test_vietnamese_at_a_steady_pace_fits_its_audio(tmp_path):
    texts = ["Mẹ mặc bộ lụa.", "Bà về nhà rồi.", "Anh đi ra ga.", "Chị học tại chợ."]
    report = tenuto.check(write_dataset(tmp_path, texts), language="vi")
    assert "pace" not in {problem.kind for problem in report.problems}


def test_a_language_that_espeak_only_guesses_at_is_pointed_out(tmp_path):
    assert (1, "language") in found(tenuto.check(write_dataset(tmp_path, ["ดี"]), language="th"))


def test_phonemes_of_another_version_are_not_served_from_the_cache(monkeypatch):
    assert cache.cached_lines(["a"], str.upper, "rules") == ["A"]
    assert cache.cached_lines(["a"], str.lower, "rules") == ["A"]
    monkeypatch.setattr(cache, "_reader", lambda: ["edited"])
    assert cache.cached_lines(["a"], str.lower, "rules") == ["a"]


def test_without_transformers_the_install_command_is_named(dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install .*\[speech-models\]"):
        tenuto.check(dataset, transcripts=True)
    with pytest.raises(InputError, match=r"pip install .*\[speech-models\]"):
        tenuto.prepare(dataset / "wavs", tmp_path / "data")


def test_audio_that_no_row_names_is_mentioned(tmp_path, caplog):
    (write_dataset(tmp_path, TEXTS[:2]) / "metadata.csv").write_text("c0|Good morning.")
    with caplog.at_level(logging.INFO):
        tenuto.check(tmp_path)
    assert f"not used: {tmp_path / 'wavs/c1.wav'}\n" in caplog.text


@pytest.mark.parametrize(
    ("text", "language"), [("Доброе утро", "ru"), ("Was ist das für ein Tag, so warm? " * 3, "de")]
)
def test_a_forgotten_language_is_pointed_out(tmp_path, text, language):
    write_dataset(tmp_path, [text] * 5)
    assert (1, "language") in found(tenuto.check(tmp_path))
    assert (1, "language") not in found(tenuto.check(tmp_path, language=language))


def test_a_language_without_its_dictionary_is_refused(dataset):
    with pytest.raises(InputError, match="no voice 'fo'"):
        tenuto.check(dataset, language="fo")


def test_the_command_prints_one_object_and_exits_2_for_errors(tmp_path):
    def run(*options):
        result = CliRunner().invoke(app, ["check", str(tmp_path), *options])
        return result.exit_code, result.stdout

    write_dataset(tmp_path, ["Take 5."])
    code, printed = run("--json")
    clip = {"audio": str(tmp_path / "wavs/c0.wav"), "text": "Take 5.", "speaker": None}
    assert (code, json.loads(printed)["clips"]) == (0, [clip | {"seconds": 0.8}])
    soundfile.write(tmp_path / "wavs/c0.wav", hum(1) * 0, 22050)
    code, printed = run()
    assert code == 2
    assert f"error: {tmp_path}/metadata.csv:1: c0: is silent." in printed
    assert "Left out (silent): 1 clip" in printed
    (tmp_path / "metadata.csv").write_text("c0|Hello, you.|Ann")
    (problem,) = json.loads(run("--json")[1])["problems"]
    assert (problem["line"], problem["severity"]) == (1, "error")


def test_a_terminal_is_sent_no_control_characters(tmp_path):
    (write_dataset(tmp_path) / "metadata.csv").write_text("c0|Hello.\n\x1b[2J|Hi.")
    assert "csv:2: \\x1b[2J: no such audio" in "\n".join(tenuto.check(tmp_path).lines())
