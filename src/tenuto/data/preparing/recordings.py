"""Finding recordings, and reading them a few seconds at a time."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soxr

from tenuto.audio import activity
from tenuto.audio.decoding import AudioError, AudioStream, open_audio
from tenuto.audio.files import SUFFIXES, Samples, Sound, mixed_down
from tenuto.data.preparing.cuts import Span
from tenuto.data.reading.trees import walk
from tenuto.errors import InputError, listed
from tenuto.files import file_sha256
from tenuto.listening import SAMPLE_RATE
from tenuto.terminal import progress_bar

logger = logging.getLogger(__name__)

MAX_HOURS = 48


def find_recordings(paths: Sequence[Path], out: Path) -> list[Path]:
    """In the order given, and a folder's by name. What lies in `out` is never a recording."""
    found, target = [], out.resolve()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Give recordings, or their folder.")
        if path.resolve().is_relative_to(target):
            raise InputError(f"{path}: lies in the dataset's folder. Choose another --out.")
        if not path.is_dir():
            found.append(path)
            continue
        files = [file for file in walk(path) if not file.resolve().is_relative_to(target)]
        audio = [file for file in files if file.suffix.lower() in SUFFIXES]
        if not audio:
            raise InputError(f"{path}: holds no audio. Give WAV, FLAC, MP3, OGG or M4A files.")
        if others := [file.name for file in files if file.suffix.lower() not in SUFFIXES]:
            logger.info("%s: not audio, so passed over: %s", path, listed(others, 5))
        found += audio
    if not found:
        raise InputError("recordings: none is given. Give audio files, or their folder.")
    return found


def fingerprint(path: Path) -> str:
    """The same for the same recording, whatever it is called and wherever it lies."""
    try:
        return file_sha256(path)[:32]
    except OSError as error:
        raise AudioError(f"{path} cannot be read ({error.strerror}). Check the file.") from error


def _chosen(
    path: Path,
    stream: AudioStream,
    channel: int | None,
) -> Iterator[Samples]:
    """[samples, channels]: all channels, or the one that was asked for."""
    seconds = 0.0
    for block in stream.blocks:
        if channel and channel > block.shape[1]:
            raise AudioError(f"{path} has no channel {channel}. Give 1 to {block.shape[1]}.")
        seconds += len(block) / stream.sample_rate
        if max(seconds, stream.seconds or 0) > MAX_HOURS * 3600:
            raise AudioError(f"{path} lasts over {MAX_HOURS} hours. Split it.")
        yield block[:, channel - 1 : channel] if channel else block


def listen(path: Path, channel: int | None) -> activity.Activity:
    def blocks(stream: AudioStream) -> Iterator[Samples]:
        resampler = soxr.ResampleStream(stream.sample_rate, activity.SAMPLE_RATE, 1, quality="LQ")
        with progress_bar(f"Finding speech in {path.name}", stream.seconds) as advance:
            for block in _chosen(path, stream, channel):
                advance(len(block) / stream.sample_rate)
                yield resampler.resample_chunk(np.ascontiguousarray(mixed_down(block)))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    with open_audio(path) as stream:
        return activity.detect_activity(blocks(stream))


def sounds(path: Path, spans: Sequence[Span], channel: int | None) -> Iterator[Sound]:
    for channels, rate in excerpts(path, [(span.start, span.end) for span in spans], channel):
        yield Sound(channels, mixed_down(channels), float(np.abs(channels).max()), rate)


def for_listening(path: Path, spans: Sequence[Span], channel: int | None) -> Iterator[Samples]:
    """[samples] at `SAMPLE_RATE`, and at one level however quiet the recording is."""
    for sound in sounds(path, spans, channel):
        yield sound.at_rate(SAMPLE_RATE) * np.float32(0.5 / max(sound.peak, 1e-4))


def excerpts(
    path: Path, spans: Sequence[tuple[float, float]], channel: int | None
) -> Iterator[tuple[Samples, int]]:
    """[samples, channels] and their rate, for each span of seconds. The spans are in order."""
    with open_audio(path) as stream:
        rate, blocks = stream.sample_rate, _chosen(path, stream, channel)
        held: deque[tuple[int, Samples]] = deque()
        position = 0
        for start, end in spans:
            first, last = round(start * rate), round(end * rate)
            while True:
                while held and held[0][0] + len(held[0][1]) <= first:
                    held.popleft()
                if position >= last or (block := next(blocks, None)) is None:
                    break
                held.append((position, block))
                position += len(block)
            if not held:
                raise AudioError(f"{path} changed while it was read. Run the command again.")
            pieces = [block[max(first - at, 0) : max(last - at, 0)] for at, block in held]
            yield np.concatenate(pieces), rate
