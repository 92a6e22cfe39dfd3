"""Ordinary text in Assamese and in each language of Piper's catalogue, by espeak-ng's codes."""

from pathlib import Path

from tenuto.text.front_end import FrontEnd

FILE = Path(__file__).with_name("ordinary.txt")
ORDINARY = [tuple(line.split("|")) for line in FILE.read_text(encoding="utf-8").splitlines()]


def first_piper_voice(language):
    """With the 130 symbols of Piper's first voices."""
    table = FrontEnd.default(language).piper_map()
    kept = {symbol: ids for symbol, ids in table.items() if ids[0] < 130}
    return FrontEnd.from_piper_map(kept, language=language)
