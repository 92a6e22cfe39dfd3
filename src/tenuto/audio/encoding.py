"""Compressing speech as it comes, into a file or for a listener who is waiting."""

import io
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
import soxr

from tenuto.audio.files import Samples, as_pcm, write_wav_in_pieces, writing
from tenuto.audio.pace import frame_of
from tenuto.errors import InputError


@dataclass(frozen=True)
class _Format:
    container: str
    codec: str
    bit_rate: int = 0
    options: dict[str, str] = field(default_factory=dict)


_FORMATS = {
    # A constant rate, from which players tell a stream's length.
    "mp3": _Format("mp3", "libmp3lame", 96_000, {"id3v2_version": "0"}),
    "flac": _Format("flac", "flac"),
    "opus": _Format("ogg", "libopus", 48_000, {"page_duration": "100000"}),
    "aac": _Format("adts", "aac", 80_000),
    "m4a": _Format("ipod", "aac", 80_000),
}
_FORMATS |= {"ogg": _FORMATS["opus"], "m4b": _FORMATS["m4a"]}

_UNKNOWN_LENGTH = 2**32 - 1


def check_audio_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in ("wav", *_FORMATS):
        raise InputError(f"{path}: end the name in .wav, .mp3, .flac, .opus, .ogg or .m4a.")
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give the name of a file.")


def write_audio(path: Path, pieces: Iterable[Samples], sample_rate: int) -> None:
    """In the format of its suffix. `path` changes only once all of [samples] are written."""
    if (format := path.suffix.lower()[1:]) == "wav":
        return write_wav_in_pieces(path, pieces, sample_rate)
    with writing(path) as file:
        # By name: while FFmpeg writes through a Python file, Ctrl-C is lost, and that sound too.
        for _ in _encode(pieces, sample_rate, _FORMATS[format], f"file:{file.name}"):
            pass
    return None


def streamed(pieces: Iterable[Samples], sample_rate: int, format: str) -> Iterator[bytes]:
    """What each of [samples] adds to a file whose header cannot give its length. pcm has none."""
    if format in ("pcm", "wav"):
        header = _wav_header(sample_rate, _UNKNOWN_LENGTH) if format == "wav" else b""
        for piece in pieces:
            yield header + as_pcm(piece)
            header = b""
        return
    pipe = _Pipe()
    for _ in _encode(pieces, sample_rate, _FORMATS[format], cast(BinaryIO, pipe)):
        yield pipe.taken()


def with_length(stream: bytes, format: str) -> bytes:
    """A whole stream, with its length in its header where the format has a place for it."""
    if format == "wav":
        return _wav_header(int.from_bytes(stream[24:28], "little"), len(stream) - 44) + stream[44:]
    if format != "flac":
        return stream
    with av.open(io.BytesIO(stream), "r") as container:
        count = sum(packet.duration or 0 for packet in container.demux())
    # The count is the last 36 bits of these eight bytes of STREAMINFO.
    return stream[:18] + (int.from_bytes(stream[18:26]) | count).to_bytes(8) + stream[26:]


def resampled(pieces: Iterable[Samples], sample_rate: int, new_rate: int) -> Iterator[Samples]:
    if new_rate == sample_rate:
        yield from pieces
        return
    resampler = soxr.ResampleStream(sample_rate, new_rate, 1)
    yield from map(resampler.resample_chunk, pieces)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


class _Pipe:
    """It cannot seek, so FFmpeg never goes back to what has been sent."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def taken(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _encode(
    pieces: Iterable[Samples], sample_rate: int, format: _Format, file: str | BinaryIO
) -> Iterator[None]:
    """Yields after each piece, and when the file is whole."""
    rates = sorted(av.Codec(format.codec, "w").audio_rates or [sample_rate])
    rate = next((each for each in rates if each >= sample_rate), rates[-1])
    options = format.options | {"flush_packets": "1", "fflags": "+bitexact"}
    with av.open(file, "w", format.container, container_options=options) as container:
        stream = cast(av.AudioStream, container.add_stream(format.codec, rate, layout="mono"))
        if format.bit_rate:
            stream.bit_rate = format.bit_rate
        else:
            stream.format = "s16"
        written = 0
        for piece in filter(len, resampled(pieces, sample_rate, rate)):
            container.mux(stream.encode(frame_of(piece.clip(-1, 1), rate, written)))
            written += len(piece)
            yield
        container.mux(stream.encode(None))
    yield


def _wav_header(sample_rate: int, size: int) -> bytes:
    whole = min(size + 36, _UNKNOWN_LENGTH)
    layout = struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", whole, b"WAVEfmt ", layout, b"data", size)
