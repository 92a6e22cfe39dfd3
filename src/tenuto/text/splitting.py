"""Cutting a sentence that is too long to speak in one piece."""

from collections.abc import Iterator, Sequence


def split_long(symbols: Sequence[str], most: int) -> Iterator[list[str]]:
    """Pieces of at most `most` symbols, cut after a clause where possible, else after a word."""
    start = 0
    while len(symbols) - start > most:
        spaces = [at for at in range(start + most // 4, start + most) if symbols[at] == " "]
        clause_ends = [at for at in spaces if symbols[at - 1] in ",;:"]
        end = (clause_ends or spaces or [start + most - 1])[-1] + 1
        yield list(symbols[start:end])
        start = end
    yield list(symbols[start:])
