import itertools
import re
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import tenuto
from tenuto.audio.activity import FRAME_SECONDS, Activity
from tenuto.audio.denoising import noise_level
from tenuto.audio.files import read_audio
from tenuto.audio.loudness import loudness
from tenuto.data.manifest import read_listing
from tenuto.data.preparing import recordings
from tenuto.data.preparing.aside import clips_set_aside, take_back
from tenuto.data.preparing.cuts import plan_clips
from tenuto.data.preparing.doubts import transcript_doubts
from tenuto.data.preparing.journal import Aside, Transcript, opened
from tenuto.data.preparing.metadata import Metadata, as_cell
from tenuto.data.preparing.script import following
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tenuto.listening import speaker, whisper
from tenuto.listening.whisper import Heard, Whisper
from tenuto.text.appending import append_lines
from tests.data.recordings import (
    conversation,
    heard_in,
    joined,
    noisy_m4a,
    transcripts,
    word_error_rate,
)
from tests.full_disk import full_disk
from tests.support import QUICK, contents, summary


def activity_of(*runs):
    """Frames of speech and of pause, in turn."""
    speech = np.concatenate([np.full(n, 1 - at % 2, np.float32) for at, n in enumerate(runs)])
    return Activity(speech, speech * 40 - 60, len(speech) * FRAME_SECONDS)


@given(
    st.lists(st.integers(3, 60) | st.integers(3, 900), min_size=1, max_size=12), st.integers(3, 30)
)
def test_clips_hold_all_speech_once_and_keep_to_the_limit(runs, most):
    activity = activity_of(*runs)
    spans = plan_clips(activity, most)
    assert all(0 < span.end - span.start <= most for span in spans)
    assert all(first.end <= second.start for first, second in itertools.pairwise(spans))
    times = (np.flatnonzero(activity.speech) + 0.5) * FRAME_SECONDS
    assert np.any([(span.start <= times) & (times <= span.end) for span in spans], axis=0).all()


def test_a_long_pause_is_preferred_and_keeps_its_margins():
    first, second = plan_clips(activity_of(150, 3, 100, 20, 100, 6, 150), 15)
    assert first.end == pytest.approx(253 * FRAME_SECONDS + 0.25)
    assert second.start == pytest.approx(273 * FRAME_SECONDS - 0.2)
    assert not first.is_forced
    assert [span.is_forced for span in plan_clips(activity_of(600), 15)] == [True, True]


def test_a_first_syllable_that_the_model_misses_is_kept_and_a_breath_is_not():
    activity = activity_of(0, 40, 100, 40)
    activity.levels[25:35] = -24
    assert plan_clips(activity, 15)[0].start == pytest.approx(25 * FRAME_SECONDS - 0.2)
    activity.levels[25:35] = -45
    assert plan_clips(activity, 15)[0].start == pytest.approx(40 * FRAME_SECONDS - 0.2)


@pytest.mark.full
def test_a_number_at_a_clips_end_is_spelled_out_and_doubted(ljspeech):
    before, after = (read_audio(ljspeech / f"wavs/LJ001-003{n}.wav", 16000, 30) for n in (0, 1))
    clip = np.concatenate([before[-55_000:], after[:27_000]])
    (heard,) = Whisper("en", "base", spell_numbers=True).transcribe([clip])
    assert re.search(r"fourteen.sixty.five", heard.text.lower())
    assert "it has a number" in next(transcript_doubts(heard, len(clip) / 16000))


def test_a_transcript_is_neither_a_formula_nor_quoted():
    assert as_cell('- "Yes" |so,=1+1;@x') == "Yes so, 1+1; x"
    assert as_cell('"= -1," or,"+2"', quotes=True) == '"1," or, "2"'


@pytest.mark.parametrize("header", ["", "file;text\n", "file,text\n", "file\ttext\n"])
def test_quotation_marks_of_a_script_are_read_back(tmp_path, header):
    texts = ['"Yes," he said; "no."', 'To "dovetail" it', '"It begins here,', 'and ends here."']
    for number in range(len(texts) + 1):
        soundfile.write(tmp_path / f"{number}_a.wav", np.zeros(100), 16000)
    (path := tmp_path / "metadata.csv").write_text(header and f"{header}0_a{header[4]}Hello\n")
    Metadata(path, "en").add({f"{at}_a": text for at, text in enumerate(texts, 1)})
    assert [entry.text for entry in entries(tmp_path)][-4:] == texts


def test_a_long_recording_is_never_held_whole(tmp_path):
    with soundfile.SoundFile(tmp_path / "long.wav", "w", 16000, 1) as file:
        for minute in range(15):
            file.write(np.full(16000 * 60, minute / 16))
    tracemalloc.start()
    (early, _), (late, _) = recordings.excerpts(tmp_path / "long.wav", [(59, 61), (880, 890)], None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(early), early[15999, 0], early[16000, 0], late.mean()) == (
        32000,
        0,
        1 / 16,
        14 / 16,
    )
    assert peak < 15 * 60 * 16000 * 4 / 5


def no_hub(source):
    raise InputError(f"{source} is not downloaded for this test.")


class Listener:
    """Stands in for Whisper's network where a test is about what happens around it."""

    def __init__(self, monkeypatch):
        self.count, self.stop_at, self.language = 0, None, None
        monkeypatch.setattr(whisper, "_QUICK_BATCH", 4)
        monkeypatch.setattr(speaker, "_weights", no_hub)
        monkeypatch.setattr(Whisper, "load", lambda _: None)
        monkeypatch.setattr(Whisper, "transcribe", lambda _, clips: list(map(self.hear, clips)))

    def hear(self, clip):
        if self.count == self.stop_at:
            raise KeyboardInterrupt
        self.count += 1
        text = f"Take {self.count}; " + " ".join(f"w{n}" for n in range(len(clip) // 8000))
        return Heard(text, 0.5 if self.count == 2 else 0.9, "", 0.9, self.language)


@pytest.fixture
def listener(monkeypatch):
    return Listener(monkeypatch)


@pytest.fixture
def talk(ljspeech, tmp_path):
    soundfile.write(tmp_path / "my talk.flac", joined(ljspeech, 6, 1.2, 16000) / 20, 16000)
    return tmp_path / "my talk.flac"


def test_a_full_disk_is_named_and_the_same_command_goes_on(talk, listener, tmp_path):
    with pytest.raises(InputError, match="Free some space"), full_disk():
        tenuto.prepare(talk, tmp_path / "data")
    assert tenuto.prepare(talk, tmp_path / "data").clips > 3


def test_a_stopped_run_resumes_and_keeps_every_edit(talk, listener, tmp_path):
    out, original = tmp_path / "data", talk.read_bytes()
    listener.stop_at = 4
    with pytest.raises(KeyboardInterrupt):
        tenuto.prepare(talk, out)
    manifest = out / "metadata.csv"
    first, second, _, fourth = manifest.read_text().splitlines()
    # Saved by a spreadsheet: one text corrected, one row removed.
    rows = ["file;text", f"{first[:13]};Café", *(f'{r[:13]};"{r[14:]}"' for r in (second, fourth))]
    manifest.write_bytes("\r\n".join(rows).encode("cp1252"))
    with (out / ".prepare/journal.jsonl").open("a") as journal:
        journal.write('{"format": 1, "transc')
    listener.stop_at = None
    prepared = tenuto.prepare(talk, out)

    lines = manifest.read_text(encoding="cp1252").splitlines()
    assert lines[:4] == rows
    assert lines[4].startswith('00005_my_talk;"Take 5; ')
    assert (prepared.clips + 1, talk.read_bytes()) == (listener.count, original)
    assert prepared.doubtful == {"00002_my_talk": ["Whisper is unsure of the text"]}
    assert "wavs/00002_my_talk.wav (from " in (out / "doubtful.txt").read_text()
    assert tenuto.prepare(talk, out) == prepared
    assert manifest.read_text(encoding="cp1252").splitlines() == lines
    for path in (out / "wavs").iterdir():
        samples, rate = soundfile.read(path, dtype="float32")
        assert 1 <= len(samples) / rate <= 15
        assert loudness(samples, rate) == pytest.approx(-23, abs=0.1)


@pytest.fixture
def takes(ljspeech, listener, tmp_path):
    """A dataset of two clips, and a third recording."""
    for name, number in {"a": 2, "b": 8, "c": 13}.items():
        shutil.copyfile(ljspeech / f"wavs/LJ001-{number:04}.wav", tmp_path / f"{name}.wav")
    tenuto.prepare([tmp_path / "a.wav", tmp_path / "b.wav"], tmp_path / "data")
    return tmp_path / "data", tmp_path / "c.wav"


def entries(out):
    listing = read_listing(out, DataSettings())
    assert listing.unread == []
    return listing.entries


@pytest.mark.parametrize("name", ["00003_c.wav", "00003_C.flac"])
def test_a_clip_that_the_user_added_keeps_its_name(takes, name):
    out, third = takes
    (out / "wavs" / name).write_text("mine")
    tenuto.prepare(third, out)
    assert (out / "wavs" / name).read_text() == "mine"
    assert [entry.name for entry in entries(out)] == ["00001_a", "00002_b", "00004_c"]


def test_a_run_that_was_stopped_while_cutting_leaves_no_clip_twice(takes):
    out, third = takes
    kept = {
        path: path.read_bytes() for path in (out / ".prepare/journal.jsonl", out / "metadata.csv")
    }
    tenuto.prepare(third, out)
    for path, content in kept.items():
        path.write_bytes(content)
    tenuto.prepare(third, out)
    assert sorted(path.stem for path in out.glob("wavs/*")) == ["00001_a", "00002_b", "00003_c"]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_new_rows_are_saved_as_the_old_ones_are(takes, mark, encoding):
    out, third = takes
    text = f"{mark}file;speaker;text\r\n00001_a;Zoë;It’s a café\r\n00002_b;Zoë;And so is this"
    (out / "metadata.csv").write_bytes(text.encode(encoding))
    tenuto.prepare(third, out)
    added = f'\r\n00003_c;Zoë;"{entries(out)[2].text}"\r\n'
    assert (out / "metadata.csv").read_bytes() == (text + added).encode(encoding)


def test_a_letter_that_the_code_page_lacks_is_not_lost(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("a|It’s a café\r\n".encode("cp1252"))
    append_lines(path, ["b|Łódź"], "en")
    assert path.read_bytes() == "a|It’s a café\r\nb|Łódź\r\n".encode("utf-8-sig")


def test_among_several_speakers_the_new_one_must_be_named(takes):
    out, third = takes
    (out / "metadata.csv").write_text("file|text|speaker\n00001_a|One|Ann\n00002_b|Two|Bo\n")
    with pytest.raises(InputError, match=r"Ann, Bo\. .*--set speaker=NAME"):
        tenuto.prepare(third, out)
    tenuto.prepare(third, out, settings={"speaker": "Bo"})
    assert [entry.speaker for entry in entries(out)] == ["Ann", "Bo", "Bo"]


def test_notes_on_doubtful_clips_stay_and_new_doubts_follow(takes, listener):
    out, third = takes
    notes = (out / "doubtful.txt").read_bytes() + b"Listened: fine.\n"
    (out / "doubtful.txt").write_bytes(notes)
    listener.count = 1
    for _ in range(2):
        tenuto.prepare(third, out)
    now = (out / "doubtful.txt").read_bytes()
    assert now.startswith(notes)
    assert (now.count(b"00002_b"), now.count(b"00003_c")) == (1, 1)


def test_an_unedited_list_of_doubts_is_kept_current(takes):
    out, third = takes
    (out / "metadata.csv").write_text("00001_a|One\n00002_b|Corrected\n")
    tenuto.prepare(third, out)
    assert (out / "doubtful.txt").read_text() == "No clip is in doubt.\n"


def test_a_deleted_wavs_folder_is_cut_again_and_a_deleted_clip_is_not(takes, caplog):
    out, third = takes
    sources, before = [third.with_stem(name) for name in "ab"], contents(out)
    shutil.rmtree(out / "wavs")
    soundfile.write(third, np.zeros(16000), 16000)
    with pytest.raises(InputError, match="wavs: has none of the clips"):
        tenuto.prepare(third, out)
    assert tenuto.prepare(sources, out).clips == 2
    assert contents(out) == before
    (out / "wavs/00002_b.wav").unlink()
    assert tenuto.prepare(sources, out).clips == 1
    assert "lists clips that are gone: 00002_b" in caplog.text


def test_loose_clips_stay_whole_and_bad_files_are_named(ljspeech, listener, tmp_path):
    for name, number in {"take10": 3, "take2": 2, "zcopy": 2}.items():
        shutil.copyfile(ljspeech / f"wavs/LJ001-000{number}.wav", tmp_path / f"{name}.wav")
    (tmp_path / "broken.m4a").write_text("not audio")
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.05, 48000), 16000)
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)broken.m4a cannot.*hiss.wav holds no speech"):
            tenuto.prepare(tmp_path, tmp_path / "data")
        lines = (tmp_path / "data/metadata.csv").read_text().splitlines()
        assert [line.split("|")[0] for line in lines] == ["00001_take2", "00002_take10"]


def test_an_inverted_channel_gives_the_same_clips(talk, listener, tmp_path):
    soundfile.write(tmp_path / "two.wav", soundfile.read(talk)[0][:, None] * [1, -1], 16000)
    plain, inverted = (
        soundfile.read(min(tenuto.prepare(path, tmp_path / path.stem).folder.glob("wavs/*")))[0]
        for path in (talk, tmp_path / "two.wav")
    )
    np.testing.assert_allclose(inverted, plain, atol=1e-3)


def test_what_would_harm_files_or_mix_settings_is_refused(talk, listener, dataset, tmp_path):
    with pytest.raises(InputError, match="holds files that `prepare` did not write"):
        tenuto.prepare(talk, dataset)
    with pytest.raises(InputError, match="lies in the dataset's folder"):
        tenuto.prepare(talk, tmp_path)
    listener.language = "de"
    with pytest.raises(InputError, match="--language de"):
        tenuto.prepare(talk, tmp_path / "data")
    with pytest.raises(InputError, match=r"loudness: this dataset was begun with -23"):
        tenuto.prepare(talk, tmp_path / "data", settings={"loudness": -20})
    assert tenuto.prepare(talk, tmp_path / "data", language="de").clips >= 6


def test_a_guest_is_set_aside_and_can_be_taken_back(readers, listener, tmp_path):
    speech, times = conversation(*readers, "mmwmmwm", gap=0.05)
    soundfile.write(talk := tmp_path / "talk.wav", speech, 16000)
    prepared = tenuto.prepare(talk, out := tmp_path / "data")
    assert heard_in(out, times) == {"m"}
    assert prepared.minutes * 60 > 0.8 * sum(b - a for kind, _, a, b in times if kind == "m")
    first, second, *_ = clips_set_aside(out)
    assert prepared.set_aside[first.name] == "it sounds like another speaker"
    assert f"set-aside/{first.name}.wav (from " in (out / "set-aside.txt").read_text()
    (out / "metadata.csv").unlink()
    assert tenuto.prepare(talk, out) == prepared

    first.audio.rename(out / "wavs" / first.audio.name)
    take_back(out, second.name)
    assert tenuto.prepare(talk, out).clips == prepared.clips + 2
    assert transcripts(out)[first.name] == first.text
    assert not tenuto.prepare(talk, tmp_path / "all", settings={"voices": "all"}).set_aside


def test_the_voice_of_the_first_clips_stays_the_main_one(readers, listener, tmp_path):
    for name, order in {"first": "mm", "second": "wwwm"}.items():
        speech, times = conversation(*readers, order, gap=1, start=len(order))
        soundfile.write(tmp_path / f"{name}.wav", speech, 16000)
        prepared = tenuto.prepare(tmp_path / f"{name}.wav", tmp_path / "data")
    assert len(prepared.set_aside) >= 3
    assert heard_in(tmp_path / "data", times, "second") == {"m"}


def test_a_noisy_clip_is_cleaned_beside_its_original_and_a_clean_one_is_not(takes):
    out, third = takes
    speech, rate = soundfile.read(third)
    hiss = np.random.default_rng(0).normal(0, speech.std() / 6, len(speech))
    soundfile.write(third, speech + hiss, rate)
    tenuto.prepare(third, out)
    assert [path.name for path in (out / "originals").iterdir()] == ["00003_c.wav"]
    clean, noisy = (read_audio(out / f"{f}/00003_c.wav", rate, 30) for f in ("wavs", "originals"))
    assert len(clean) == len(noisy)
    assert noise_level(clean, rate) > noise_level(noisy, rate) + 10
    tenuto.prepare(third, kept := out.with_name("kept"), settings={"denoise": False})
    assert (kept / "wavs/00001_c.wav").read_bytes() == (out / "originals/00003_c.wav").read_bytes()


def test_a_script_is_not_ignored_for_a_recording_that_is_cut_already(takes):
    out, third = takes
    (script := third.with_name("script.txt")).write_text("In being comparatively modern.")
    with pytest.raises(InputError, match="cut already, without this script"):
        tenuto.prepare(third.with_stem("a"), out, script=script)


@pytest.fixture
def read_out(ljspeech, listener, tmp_path, monkeypatch):
    """Prepares a take in which Whisper hears `said`, with a script of these lines."""

    def prepare(number, said, lines, sounds_like=None, **options):
        heard = Heard(said, 1, "", 1, sounds_like)
        monkeypatch.setattr(following, "hear", lambda clips, _: (heard for _ in clips))
        (script := tmp_path / "script.txt").write_text("\n".join(lines))
        take = ljspeech / f"wavs/LJ001-{number:04}.wav"
        return tenuto.prepare(take, tmp_path / "data", script=script, **options)

    return prepare


def test_a_script_in_another_language_asks_for_it_before_anything_is_cut(read_out):
    lines = ["Angela Merkel in Berlin."]
    with pytest.raises(InputError, match="--language de"):
        read_out(2, lines[0], lines, sounds_like="de")
    assert read_out(2, lines[0], lines, language="de").clips == 1


def test_a_script_whose_spelling_was_corrected_is_not_taken_for_the_old_one(read_out):
    read_out(2, "It was gray.", ["It was gray."])
    with pytest.raises(InputError, match="cut already, without this script"):
        read_out(2, "It was gray.", ["It was grey!"])


def test_what_is_unread_follows_the_rows_whichever_script_gave_them(read_out, tmp_path):
    lines = ["It was late.", "We went home.", "Nobody was there."]
    read_out(2, lines[0], lines[:2])
    assert read_out(8, lines[1], lines).unread == lines[2:]
    manifest = tmp_path / "data/metadata.csv"
    manifest.write_text(manifest.read_text().splitlines()[0])
    assert read_out(8, lines[1], lines).unread == lines[1:]


def test_a_clip_without_words_is_not_taken_back_in_silence(takes, caplog):
    out, third = takes
    (out / "metadata.csv").write_text("00002_b|Two\n")
    with opened(out) as journal:
        wordless = Transcript(name="00001_a", text="", confidence=1, doubts=())
        journal.note(wordless, Aside(name="00001_a", reason="it is not in the script"))
    tenuto.prepare(third, out)
    assert "No words were heard in 00001_a" in caplog.text


@pytest.mark.full
def test_a_noisy_phone_recording_becomes_a_dataset_that_trains(ljspeech, tmp_path):
    talk = noisy_m4a(tmp_path / "talk.m4a", joined(ljspeech, 6, 0.3, 48000))
    prepared = tenuto.prepare(talk, tmp_path / "data", settings={"whisper": "base"})
    report = tenuto.check(prepared.folder)
    assert report.problems == []
    said = " ".join(list(transcripts(ljspeech).values())[:6])
    assert word_error_rate(said, " ".join(clip.text for clip in report.clips)) <= 0.1
    tenuto.train(prepared.folder, tmp_path / "run", preset="tiny", steps=1, settings=QUICK)
    assert summary(tmp_path / "run")["status"] == "finished"
