import io
import logging
from itertools import groupby

import numpy as np
import pytest
import soundfile

import tenuto
from tenuto.audio.loudness import loudness
from tenuto.errors import InputError
from tenuto.terminal import activity
from tenuto.workflows import speaking
from tests.full_disk import full_disk
from tests.humming import RATE, HummingVoice, decoded, pitch_of
from tests.support import hum

CHAPTER = "# Title\n\nOne is soft.\n\nTwo.\n\n* * *\n\n…\n\nThree is soft."
SECONDS = 4 + 1.2 + 0.75 + 1.6


@pytest.fixture
def voice(monkeypatch):
    monkeypatch.setattr(speaking, "load_voice", lambda _: made)
    made = HummingVoice()
    return made


def test_a_chapter_has_its_pauses_and_one_loudness(voice):
    samples = tenuto.say("voice", CHAPTER).samples
    assert voice.spoken == ["Title.", "One is soft.", "Two.", "Three is soft."]
    runs = [(is_loud, len(list(run))) for is_loud, run in groupby(samples != 0)]
    pauses = [round(length / RATE, 2) for is_loud, length in runs if not is_loud and length > 99]
    assert pauses == [1.2, 0.75, 1.6]
    starts = [round(at * RATE) for at in (0, 2.2, 3.95, 6.55)]
    assert np.ptp([loudness(samples[at : at + RATE], RATE) for at in starts]) < 0.1


def test_one_sentence_is_as_the_voice_speaks_it(voice):
    assert np.array_equal(tenuto.say("voice", "Hello").samples, voice.say("Hello").samples)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.1, 2, 4])
def test_speed_divides_the_time_and_keeps_the_pitch(voice, speed):
    samples = tenuto.say("voice", CHAPTER, speed=speed).samples
    assert len(samples) == pytest.approx(SECONDS * RATE / speed, abs=9)
    assert pitch_of(samples, RATE) == pytest.approx(pitch_of(hum(1), RATE), rel=0.02)
    assert len(voice.say("Hello.", speed=speed).samples) == round(RATE / speed)


@pytest.mark.parametrize("suffix", ["wav", "MP3", "flac", "opus", "ogg", "m4a"])
def test_each_format_holds_the_whole_speech(voice, tmp_path, suffix):
    out = tenuto.say_to_file("voice", io.BytesIO(CHAPTER.encode()), tmp_path / f"a.{suffix}")
    samples, rate = decoded(out.read_bytes())
    assert len(samples) / rate == pytest.approx(SECONDS, abs=0.05)
    assert pitch_of(samples, rate) == pytest.approx(pitch_of(hum(1), RATE), rel=0.02)
    if suffix != "m4a":
        assert soundfile.info(out).duration == pytest.approx(SECONDS, abs=0.01)


def test_a_book_is_written_as_it_is_spoken_and_shows_the_time_left(voice, tmp_path):
    seen = []
    voice.before_each = lambda _: seen.append(
        (sum(path.stat().st_size for path in tmp_path.iterdir()) / 2 / RATE, activity())
    )
    tenuto.say_to_file("voice", "On and on.\n\n" * 41, tmp_path / "a.wav")
    assert seen[-1][0] == pytest.approx(40 * 1.75, abs=1)
    assert seen[20][1].startswith("Speaking: 49%, about 0:00:")


def test_every_unspeakable_paragraph_is_named_before_any_is_spoken(voice, tmp_path):
    (book := tmp_path / "book.txt").write_text("Fine.\n\nA ж.\n\n" * 2, encoding="utf-8")
    with pytest.raises(InputError, match=r"(?s)book.txt, in the paragraph at line 3: No.*line 7"):
        tenuto.say_to_file("voice", book, tmp_path / "a.mp3")
    assert voice.spoken == []


@pytest.mark.parametrize("suffix", ["wav", "mp3", "m4a"])
def test_a_late_failure_replaces_nothing(voice, tmp_path, suffix):
    (out := tmp_path / f"a.{suffix}").write_text("earlier")
    with pytest.raises(InputError, match="NaN"):
        tenuto.say_to_file("voice", "Fine. " * 25 + "NaN.", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_what_the_speech_is_made_from_is_not_replaced(voice, tmp_path):
    (own := tmp_path / "me.wav").write_text("Mine.")
    for given in ({"text": own}, {"text": "Hello.", "reference": str(own)}):
        with pytest.raises(InputError, match="another name"):
            tenuto.say_to_file("voice", out=own, **given)
    assert own.read_text() == "Mine."


@pytest.mark.parametrize("suffix", ["mp3", "m4a"])
def test_a_full_disk_gives_one_message(voice, tmp_path, capsys, suffix):
    with full_disk(), pytest.raises(InputError, match="Free some space"):
        tenuto.say_to_file("voice", CHAPTER, tmp_path / f"a.{suffix}")
    assert "Traceback" not in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_remark_is_made_once(voice, caplog):
    voice.before_each = lambda _: logging.getLogger("tenuto.x").warning("A mark is left out.")
    tenuto.say("voice", CHAPTER)
    assert caplog.messages == ["A mark is left out."]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Hi", {"speed": 0}, "speed: 0 is out of range"),
        ("Hi", {"speed": float("nan")}, "speed: nan"),
        (io.BytesIO(), {}, "nothing to speak"),
        (io.BytesIO(b"%PDF-1.7"), {}, "not a plain text file"),
        ("a" * 5_000_001, {}, "over 5,000,000 characters"),
        ("a" * 2_000_000, {}, "WAV holds too little"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_done_is_refused(voice, tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        tenuto.say_to_file("voice", text, tmp_path / "a.wav", **options)
