import hashlib
import logging
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.cache import CachedAudio
from tenuto.data.corpus import Clip, load_corpus, split_clips
from tenuto.data.sampling import ClipBatches, plan_epoch
from tenuto.data.settings import DataSettings
from tenuto.data.starting_clips import StartingClips
from tenuto.engine import Portion
from tenuto.errors import InputError
from tenuto.models.vits.training.rules import VitsRules
from tenuto.text.front_end import FrontEnd
from tests.support import TEXTS, hum, write_dataset


def load(folder, **settings):
    rules = VitsRules(FrontEnd.default("en-us"), AudioFormat())
    return load_corpus(folder, DataSettings(**settings), rules)


def clips(count, speakers=1):
    return [
        Clip(
            f"c{i}",
            "",
            f"s{i % speakers}",
            np.ones(1),
            CachedAudio(Path(str(i)), 1, Path()),
            50 + i % 700,
        )
        for i in range(count)
    ]


def test_features_are_computed_once_and_again_for_a_changed_file(tmp_path, monkeypatch):
    first = load(write_dataset(tmp_path))
    with monkeypatch.context() as patch:
        patch.delattr("tenuto.data.cache.read_sound")
        patch.delattr(FrontEnd, "utterance")
        assert load(tmp_path).fingerprint() == first.fingerprint()
    soundfile.write(tmp_path / "wavs/c0.wav", hum(1.5, rate=48000), 48000)
    assert load(tmp_path).clips[0].frames == 1.5 * 22050 // 256


def test_a_damaged_entry_of_the_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TENUTO_CACHE", str(tmp_path / "cache"))
    first = load(write_dataset(tmp_path / "data"))
    noted = StartingClips.of(first)
    for entry in (tmp_path / "cache").rglob("*.json"):
        entry.write_text('{"cut')
    again = load(tmp_path / "data")
    assert (again.fingerprint(), StartingClips.of(again)) == (first.fingerprint(), noted)


def test_noting_the_starting_clips_reads_no_audio_file_again(tmp_path, monkeypatch):
    corpus = load(write_dataset(tmp_path))
    monkeypatch.delattr("tenuto.data.cache.file_sha256")
    checksum = hashlib.sha256((tmp_path / "wavs/c0.wav").read_bytes()).hexdigest()
    assert StartingClips.of(corpus).clips[0].file == checksum[:16]


def test_unusable_clips_are_left_out_by_name_up_to_a_limit(tmp_path, caplog):
    write_dataset(tmp_path, ["Far too many words for so short a clip. " * 3, "...", *TEXTS])
    with caplog.at_level(logging.WARNING):
        assert [clip.name for clip in load(tmp_path).clips] == [f"c{i}" for i in range(2, 8)]
    assert "metadata.csv:1: left out c0" in caplog.text
    assert "cannot be aligned with 68 frames" in caplog.text
    assert "metadata.csv:2: left out c1: its text has nothing to speak" in caplog.text
    with pytest.raises(InputError, match=r"(?s)3 of 8 clips cannot be used, 38%.*c5: 1.3 s long"):
        load(tmp_path, max_seconds=1.25)


def test_a_damaged_file_is_left_out_with_its_line(tmp_path, caplog):
    (write_dataset(tmp_path) / "wavs/c3.wav").write_bytes(b"RIFF")
    assert len(load(tmp_path).clips) == 5
    assert "metadata.csv:4: left out c3: cannot be decoded" in caplog.text


def test_the_limit_counts_audio_and_not_clips(tmp_path):
    soundfile.write(write_dataset(tmp_path) / "wavs/c0.wav", hum(31), 22050)
    with pytest.raises(InputError, match=r"1 of 6 clips.*85% of the audio.*max_left_out=0.85"):
        load(tmp_path)
    assert len(load(tmp_path, max_left_out=0.85).clips) == 5


def test_a_validation_list_is_held_out_whole(tmp_path):
    lines = (write_dataset(tmp_path) / "metadata.csv").read_text().splitlines()
    (tmp_path / "metadata.csv").write_text("\n".join(lines[:4]))
    (tmp_path / "held.csv").write_text("\n".join(lines[4:]))
    corpus = load(tmp_path, validation=tmp_path / "held.csv")
    assert (len(corpus.training), [clip.name for clip in corpus.validation]) == (4, ["c4", "c5"])


@pytest.mark.parametrize(("count", "held_out"), [(10, 2), (32, 2), (600, 30), (100_000, 100)])
def test_the_split_scales_and_is_disjoint(count, held_out):
    training, validation = split_clips(clips(count), None)
    assert (len(validation), len({*training, *validation})) == (held_out, count)
    assert len(training) == count - held_out


def test_two_clips_are_both_trained_on():
    training, validation = split_clips(both := clips(2), None)
    assert set(training) == set(validation) == set(both)


def test_the_split_ignores_order_and_leaves_each_speaker_a_clip():
    many = clips(40, speakers=36)
    training, validation = split_clips(many, 4)
    assert validation == split_clips(many[::-1], 4)[1]
    assert len({clip.speaker for clip in training}) == 36
    with pytest.raises(InputError, match="only 4 of 40"):
        split_clips(many, 5)


@given(
    st.lists(st.integers(1, 2000), min_size=1, max_size=80), st.integers(1, 9), st.integers(0, 99)
)
def test_an_epoch_holds_every_clip_once(lengths, batch_size, epoch):
    plan = plan_epoch(lengths, batch_size, [epoch], 0.15)
    assert sorted(index for batch in plan for index in batch) == list(range(len(lengths)))
    assert sorted(map(len, plan))[1:] == [batch_size] * (-(-len(lengths) // batch_size) - 1)


def test_batches_have_little_padding_and_change_between_epochs():
    batches = ClipBatches(clips(2000), 16, list, seed=0)
    first, second = (list(batches.batches(Portion(number))) for number in (0, 1))
    padded = sum(len(batch) * max(clip.frames for clip in batch) for batch in first)
    assert padded < 1.1 * sum(clip.frames for batch in first for clip in batch)
    assert len(first) == len(batches)
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}
    assert list(batches.batches(Portion(1, 100, 2))) == second[100::2]
    assert list(batches.batches(Portion(1, order=1))) != second
    assert min(clip.frames for clip in batches.largest()) > 740
