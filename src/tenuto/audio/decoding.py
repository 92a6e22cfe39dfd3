"""Audio files as streams of blocks: through libsndfile, and through FFmpeg for phone formats."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from tenuto.audio.containers import Ending, ogg_ending, wav_ending
from tenuto.errors import InputError

Samples = NDArray[np.float32]

_BLOCK_SAMPLES = 2**19
_RATES = range(1000, 768_001)
# No playlists: they would open other files.
_CONTAINERS = "mov,aac,mp3,matroska,asf,amr,caf,wav,ogg,flac"
# A WAV file written to a pipe declares a size of about 2 or 4 GB, and is whole all the same.
_SMALLEST_PLACEHOLDER = 0x7F00_0000
_DATA_SIZE = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_LONGEST_HEADER = 2**13
# Encoders pad and trim this much.
_SLACK_SECONDS = 0.2


class AudioError(InputError):
    """`kind` is one word for the fault, such as "silent"."""

    def __init__(self, message: str, kind: str = "damaged", seconds: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.seconds = seconds


@dataclass(frozen=True)
class AudioStream:
    """`blocks` are [samples, channels]. `seconds` is the header's word, where that is reliable."""

    sample_rate: int
    seconds: float | None
    blocks: Iterator[Samples]


@contextmanager
def open_audio(path: Path) -> Iterator[AudioStream]:
    """The blocks raise `AudioError` where the file is damaged, cut off or not finite."""
    with ExitStack() as stack:
        with _decoding(path):
            file = stack.enter_context(path.open("rb"))
            ending = _ending(path, file)
            # libsndfile stops where the header or the first stream does.
            stream = _by_libsndfile(path, file, stack) if ending == "whole" else None
            stream = stream or _by_ffmpeg(path, file, stack, ending)
        if stream.sample_rate not in _RATES:
            raise AudioError(f"{path} claims a rate of {stream.sample_rate} Hz. Export it again.")
        yield AudioStream(stream.sample_rate, stream.seconds, _checked(path, stream))


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, soundfile.SoundFileError, av.FFmpegError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", error)
        raise AudioError(
            f"{path} cannot be decoded ({reason}). Save it again as WAV, FLAC, MP3, OGG or M4A."
        ) from error


def _cut_off(path: Path) -> AudioError:
    return AudioError(f"{path} is cut off before its end. Copy or export it again.")


def _checked(path: Path, stream: AudioStream) -> Iterator[Samples]:
    samples = 0
    with _decoding(path):
        for block in stream.blocks:
            if not np.isfinite(block).all():
                message = f"{path} holds NaN or infinite samples. Export it again."
                raise AudioError(message, "non-finite", stream.seconds)
            samples += len(block)
            yield block
    if samples / stream.sample_rate < (stream.seconds or 0) - _SLACK_SECONDS:
        raise _cut_off(path)


def _ending(path: Path, file: BinaryIO) -> Ending:
    start = file.read(4)
    is_wav = start in (b"RIFF", b"RF64")
    ending = wav_ending(file) if is_wav else ogg_ending(file) if start == b"OggS" else "whole"
    if ending == "cut off":
        raise _cut_off(path)
    if is_wav and ending == "joined":
        raise AudioError(f"{path} is several WAV files end to end. Join them in an audio editor.")
    return ending


def _by_libsndfile(path: Path, file: BinaryIO, stack: ExitStack) -> AudioStream | None:
    """None for other formats. That includes MP3, whose length libsndfile may guess too short."""
    file.seek(0)
    if not file.read(4).startswith((b"RIF", b"RF64", b"riff", b"fLaC", b"OggS", b"FORM", b"NIST")):
        return None
    try:
        sound = stack.enter_context(soundfile.SoundFile(path))
    except (soundfile.SoundFileError, UnicodeEncodeError):
        return None  # FFmpeg knows more codecs, and has the last word.
    sizes = _DATA_SIZE.search(sound.extra_info)
    if sizes and int(sizes[2]) < int(sizes[1]) < _SMALLEST_PLACEHOLDER:
        raise _cut_off(path)
    if not sound.frames and file.seek(0, 2) > _LONGEST_HEADER:
        raise AudioError(
            f"{path} has a header that was never finished, and says 0 samples. Import it into an "
            "audio editor as raw data, and save it as WAV."
        )

    def blocks() -> Iterator[Samples]:
        # libsndfile is three times slower at this conversion than NumPy.
        is_16_bit = sound.subtype == "PCM_16"
        size = max(_BLOCK_SAMPLES // sound.channels, 1)
        while len(block := sound.read(size, "int16" if is_16_bit else "float32", always_2d=True)):
            yield np.multiply(block, 2**-15, dtype=np.float32) if is_16_bit else block

    # A FLAC file written to a pipe has no length, which libsndfile gives as the largest one.
    seconds = sound.frames / sound.samplerate
    return AudioStream(sound.samplerate, seconds, blocks()) if sound.frames < 2**62 else None


def _by_ffmpeg(path: Path, file: BinaryIO, stack: ExitStack, ending: Ending) -> AudioStream:
    file.seek(0)
    states_length = bool(re.search(b"ftyp|Xing|Info\0\0\0", file.read(2**12)))
    if not file.tell():
        raise AudioError(f"{path} is an empty file. Copy or export it again.")
    options = {"format_whitelist": _CONTAINERS}
    if ending == "unfinished":
        options["ignore_length"] = "1"
    # By name: PyAV prints a traceback for each seek that a damaged Python file refuses.
    container = stack.enter_context(
        av.open(f"file:{path}", "r", container_options=options, metadata_errors="replace")
    )
    if not container.streams.audio:
        raise AudioError(f"{path} has no sound track. Give a recording.")
    track = container.streams.audio[0]
    if track.codec_context is None:
        raise ValueError("unknown codec")
    rate = track.codec_context.sample_rate

    def blocks() -> Iterator[Samples]:
        converter = av.AudioResampler("flt", rate=rate, frame_size=2**15)
        for frame in chain(container.decode(track), [None]):
            for converted in converter.resample(frame):
                samples = converted.to_ndarray().astype(np.float32, copy=False)
                yield samples.reshape(converted.samples, -1)

    seconds = float((track.duration or 0) * (track.time_base or 0)) if states_length else 0
    return AudioStream(rate, seconds if seconds and ending == "whole" else None, blocks())
