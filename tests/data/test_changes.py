"""Following a run's clips through the edits of their dataset."""

import shutil
from dataclasses import replace

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.changes import follow
from tenuto.data.corpus import load_corpus
from tenuto.data.settings import DataSettings
from tenuto.data.starting_clips import StartingClips
from tenuto.errors import InputError
from tenuto.models.vits.training.rules import VitsRules
from tenuto.text.front_end import FrontEnd
from tests.data.editing import add_clips, correct, record, remove, rename


def load(data, **options):
    rules = VitsRules(FrontEnd.default("en-us"), AudioFormat())
    return load_corpus(data, DataSettings(**options), rules)


def names(clips):
    return [clip.name for clip in clips]


@pytest.fixture
def data(dataset, tmp_path):
    add_clips(folder := shutil.copytree(dataset, tmp_path / "data"), range(6, 12))
    return folder


@pytest.fixture
def first(data):
    return follow(StartingClips.of(load(data)), load(data), data, False)


def again(before, data, **options):
    return follow(before.roster, load(data, **options), data, "validation" in options)


def test_each_change_is_named_and_new_clips_only_train(data, first):
    text, audio, gone, moved, same = names(first.training)[:5]
    correct(data, text, "One, three.")
    record(data, audio, 333)
    remove(data, gone)
    rename(data, {moved: "other"})
    add_clips(data, range(12, 32))
    # The same sound in another file is no change.
    wav = data / f"wavs/{same}.wav"
    soundfile.write(wav.with_suffix(".flac"), *soundfile.read(wav, dtype="int16"))
    wav.unlink()
    now = again(first, data)
    assert now.changes.names == {
        "with another text": [text],
        "with other audio": [audio],
        "gone or left out": [gone],
        "renamed": ["other"],
        "new": [f"c{number}" for number in range(12, 32)],
    }
    assert (now.changes.share, now.changes.withdraws) == (23 / 30, True)
    assert names(now.validation) == names(first.validation) != names(load(data).validation)
    assert len(now.training) == 29
    assert again(now, data).changes is None


def test_a_clip_keeps_its_side_under_the_name_of_one_from_the_other(data, first):
    held, trained = first.validation[0].name, first.training[0].name
    rename(data, {held: trained, trained: held})
    now = again(first, data)
    assert [clip.sound for clip in now.validation] == [clip.sound for clip in first.validation]
    assert (now.changes.share, now.changes.withdraws) == (0, False)


def test_a_validation_clip_stays_one_when_it_is_corrected_recorded_again_or_back(data, first):
    one, other = names(first.validation)
    rows = (data / "metadata.csv").read_text()
    remove(data, one)
    record(data, other, 333)
    fewer = again(first, data)
    assert names(fewer.validation) == [other]
    (data / "metadata.csv").write_text(rows)
    correct(data, one, "One, three.")
    back = again(fewer, data)
    assert names(back.validation) == [other, one]
    assert names(back.training) == names(first.training)
    assert fewer.changes.share == back.changes.share == 0


@pytest.mark.parametrize("added", [0, 20])
def test_without_its_validation_clips_a_run_holds_out_only_new_ones(data, first, added, caplog):
    remove(data, *names(first.validation))
    add_clips(data, range(12, 12 + added))
    now = again(first, data)
    apart = set(names(now.validation)) - set(names(now.training))
    assert now.validation
    assert len(apart) == (2 if added else 0)
    assert set(names(first.training)) <= set(names(now.training))
    assert "None of the run's validation clips is left" in caplog.text
    assert again(now, data).changes is None


def test_a_validation_list_may_change_but_takes_no_clip_that_has_trained(data):
    add_clips(data, [20, 21], manifest="held.csv")
    listed = {"validation": data / "held.csv"}
    first = follow(StartingClips.of(load(data, **listed)), load(data, **listed), data, True)
    add_clips(data, [22], manifest="held.csv")
    remove(data, "c20", manifest="held.csv")
    add_clips(data, [20])
    remove(data, "c7")
    now = again(first, data, **listed)
    assert names(now.validation) == ["c21", "c22"]
    assert now.changes.names["no longer held out"] == ["c20"]
    add_clips(data, [7], manifest="held.csv")
    with pytest.raises(InputError, match=r"has trained on c7, .* Take it out of the validation"):
        again(now, data, **listed)


def test_other_recordings_under_the_same_names_are_another_dataset(data, first):
    for number in range(12):
        record(data, f"c{number}", 300 + number)
    with pytest.raises(InputError, match=r"another dataset.* --from RUN"):
        again(first, data)


def test_a_clip_that_is_now_cleaned_has_changed(data, first):
    clip, *rest = (corpus := load(data)).clips
    cleaned = replace(clip, audio=replace(clip.audio, is_cleaned=True))
    found = follow(first.roster, replace(corpus, clips=[cleaned, *rest]), data, False)
    assert (found.changes.names, found.changes.share) == ({"now cleaned of noise": ["c0"]}, 0.1)


def test_no_series_of_edits_holds_out_a_clip_that_has_trained(data, first):
    add_clips(data, range(12, 30))
    pool = (whole := load(data)).clips

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.sets(st.integers(0, 29)), st.integers(0, 2)), max_size=4))
    def check(editions):
        roster, trained = first.roster, {clip.sound for clip in first.training}
        kept_apart = {clip.sound for clip in first.validation}
        for chosen, shift in editions:
            numbers = sorted({*chosen, int(first.training[0].name[1:])}, reverse=True)
            clips = [replace(pool[at], name=f"c{at + shift}") for at in numbers]
            corpus = replace(whole, clips=clips, training=clips, validation=clips[:2])
            now = follow(roster, corpus, data, False)
            assert {*now.training, *now.validation} == set(clips)
            trained |= {clip.sound for clip in now.training}
            kept_apart |= {clip.sound for clip in set(now.validation) - set(now.training)}
            assert not trained & kept_apart
            roster = now.roster

    check()
