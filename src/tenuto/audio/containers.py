"""What a WAV or Ogg file's own structure says about its end, which decoders take on trust."""

import re
from typing import BinaryIO, Literal

# "unfinished": sound goes on past the size in the header. "joined": another file follows.
Ending = Literal["whole", "cut off", "unfinished", "joined"]

_MOST_CHUNKS = 100
# Less than this after the sound is some program's leftover.
_SHORTEST_REST = 4096
_OGG_HEADER, _OGG_SERIAL, _LONGEST_OGG_PAGE = 27, slice(14, 18), 2**16


def wav_ending(file: BinaryIO) -> Ending:
    """A recorder writes the size last, or every few seconds, so a crash leaves it too small."""
    length, at, long_size = file.seek(0, 2), 12, None
    for _ in range(_MOST_CHUNKS):
        head = _read(file, at, 24)
        size = int.from_bytes(head[4:8], "little")
        if head.startswith(b"ds64"):
            long_size = int.from_bytes(head[16:], "little")
        if head.startswith(b"data"):
            size = size if long_size is None else long_size
            break
        at += 8 + size + size % 2
    else:
        return "whole"
    end = at + 8 + size
    if length - end < _SHORTEST_REST:
        return "whole"
    rest = _read(file, end, _SHORTEST_REST)
    if size and not any(rest):
        return "whole"
    # Not every writer pads an odd size.
    rest = rest.removeprefix(b"\0") if size % 2 else rest
    if rest.startswith(b"RIFF"):
        return "joined"
    is_chunk = re.match(rb"[\w ]{4}", rest) and int.from_bytes(rest[4:8], "little") < length - end
    return "whole" if is_chunk or rest.startswith((b"ID3", b"APETAGEX")) else "unfinished"


def ogg_ending(file: BinaryIO) -> Ending:
    """Browsers and phones never set the end-of-stream flag, so only a torn page shows a cut."""
    first = _read(file, 0, _OGG_HEADER)
    tail = _read(file, max(file.seek(0, 2) - _LONGEST_OGG_PAGE, 0), _LONGEST_OGG_PAGE)
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if len(page) < _OGG_HEADER:
        return "cut off"
    count = page[_OGG_HEADER - 1]
    segments = page[_OGG_HEADER : _OGG_HEADER + count]
    # A last segment of 255 bytes says that its packet goes on in the next page.
    if len(page) < _OGG_HEADER + count + sum(segments) or segments.endswith(b"\xff"):
        return "cut off"
    return "whole" if page[_OGG_SERIAL] == first[_OGG_SERIAL] else "joined"


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
