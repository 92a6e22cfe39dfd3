import io
import os
import sys

import numpy as np
import pytest
import soundfile

import tenuto
from tenuto.audio.files import read_sound
from tenuto.errors import InputError
from tests.data.recordings import encode
from tests.support import LJSPEECH, hum

SOUND = hum(3, rate=48000)


def saved(format, subtype=None):
    soundfile.write(stream := io.BytesIO(), SOUND, 48000, subtype, format=format)
    return bytearray(stream.getvalue())


def unfinished(tmp_path, format):
    with soundfile.SoundFile(tmp_path / "open", "w", 48000, 1, format=format) as file:
        file.write(SOUND)
        file.flush()
        return (tmp_path / "open").read_bytes()


def read(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    return read_sound(tmp_path / "a.wav", 30).mono


def test_recordings_of_a_browser_are_whole():
    if not (kerstin := LJSPEECH.with_name("kerstin")).is_dir():
        pytest.skip(f"needs a browser's recordings in {kerstin}")
    report = tenuto.check(kerstin, language="de")
    assert (len(report.clips), report.errors) == (40, [])


@pytest.mark.parametrize("codec", ["OPUS", "VORBIS"])
def test_ogg_is_whole_without_its_end_flag_and_cut_off_inside_a_page(tmp_path, codec):
    content = saved("OGG", codec)
    last = content.rfind(b"OggS")
    granule = content[content.rfind(b"OggS", 0, last) :][6:14]
    assert len(read(tmp_path, content[:last])) == pytest.approx(
        int.from_bytes(granule, "little"), abs=312
    )
    for end in (last + 10, last + 28, len(content) - 1):
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path, content[:end])


def test_every_stream_of_a_chained_ogg_is_read(tmp_path):
    assert len(read(tmp_path, saved("OGG", "OPUS") + saved("OGG", "OPUS"))) == 2 * len(SOUND)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (96036, 96000), (2**32 - 1,) * 2])
def test_a_wav_whose_header_was_never_finished_is_read_to_its_end(tmp_path, subtype, riff, data):
    content = saved("WAV", subtype)
    at = content.index(b"data") + 4
    content[4:8], content[at : at + 4] = riff.to_bytes(4, "little"), data.to_bytes(4, "little")
    np.testing.assert_allclose(read(tmp_path, content), SOUND, atol=1e-4)


@pytest.mark.parametrize("format", ["RF64", "W64"])
def test_a_long_form_wav_that_was_never_closed(tmp_path, format):
    np.testing.assert_allclose(read(tmp_path, unfinished(tmp_path, format)), SOUND, atol=1e-4)


@pytest.mark.parametrize(
    "tail",
    [b"LIST" + (9000).to_bytes(4, "little") + b"x" * 9000, b"ID3" + b"x" * 9000, bytes(9000)],
    ids=["chunk", "tag", "zeros"],
)
def test_what_follows_a_finished_wav_is_not_sound(tmp_path, tail):
    assert len(read(tmp_path, saved("WAV") + tail)) == len(SOUND)


def test_what_cannot_be_read_whole_is_refused_with_its_cause(tmp_path):
    with pytest.raises(InputError, match="several WAV files end to end"):
        read(tmp_path, saved("WAV") * 2)
    with pytest.raises(InputError, match="header that was never finished"):
        read(tmp_path, unfinished(tmp_path, "AIFF"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such names")
@pytest.mark.parametrize(
    "name", ["take: 1%d?.m4a", os.fsdecode(b"caf\xe9.m4a")], ids=["url", "latin"]
)
def test_a_phone_recording_may_have_any_name(tmp_path, name):
    path = encode(tmp_path / "a.m4a", [SOUND[:, None] * [1, 1]], 48000).rename(tmp_path / name)
    assert len(read_sound(path, 30).mono) == pytest.approx(len(SOUND), abs=2048)
