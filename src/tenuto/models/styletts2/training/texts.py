"""Out-of-distribution texts: what the joint stage speaks that no recording says."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tenuto.data.corpus import Clip
from tenuto.engine.runtime.tensors import uploaded
from tenuto.errors import InputError, listed
from tenuto.files import read_text
from tenuto.models.styletts2.settings import SlmSettings
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.symbols import is_sound
from tenuto.models.styletts2.training.rules import transcribe_all
from tenuto.text.ipa import looks_like_ipa

logger = logging.getLogger(__name__)

_MOST_RECOMBINED = 2000


class OtherTexts:
    def __init__(self, texts: Sequence[str], spec: VoiceSpec) -> None:
        self._texts, self._spec = texts, spec

    def draw(self, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Tokens [count, tokens], and their counts [count]."""
        texts = [self._texts[random.randrange(len(self._texts))] for _ in range(count)]
        rows = [torch.tensor(self._spec.encode(text), device="cpu") for text in texts]
        tokens = pad_sequence(rows, batch_first=True)
        return uploaded(tokens, device), uploaded([*map(len, rows)], device)


def load_texts(settings: SlmSettings, spec: VoiceSpec, clips: Sequence[Clip]) -> OtherTexts:
    """The user's file, or else our English sentences, or else the data's own, recombined."""
    if settings.texts is not None:
        source, written = settings.texts, _read(Path(settings.texts).expanduser(), spec)
    elif spec.language.lower().startswith("en"):
        source = "the built-in texts"
        lines = (files(__package__) / "texts.txt").read_text(encoding="utf-8").splitlines()
        written = dict(enumerate(transcribe_all(lines, spec), 1))
    else:
        source, written = (
            "the data's texts, recombined",
            dict(enumerate(_recombined(clips, spec), 1)),
        )
    usable, left_out = [], defaultdict(list)
    for line, symbols in written.items():
        unknown = set(symbols) - spec.symbols.keys()
        if len(symbols) < settings.shortest_text or not any(map(is_sound, symbols)):
            left_out[f"under slm.shortest_text ({settings.shortest_text} symbols)"].append(line)
        elif len(symbols) > spec.most_symbols:
            left_out[f"over PL-BERT's {spec.most_symbols} symbols"].append(line)
        elif any(map(is_sound, unknown)):
            left_out["with a sound that the voice has no symbol for"].append(line)
        else:
            usable.append(symbols.translate(dict.fromkeys(map(ord, unknown))))
    reasons = [f"{len(n)} {why}: lines {listed([*map(str, n)], 5)}" for why, n in left_out.items()]
    if not usable:
        raise InputError(
            f"slm.texts: {source} has no usable text ({'; '.join(reasons) or 'it is empty'}). "
            "Give one sentence a line, or lower slm.shortest_text."
        )
    logger.info("%d out-of-distribution texts from %s", len(usable), source)
    for reason in reasons:
        logger.info("Left out of those: %s", reason)
    return OtherTexts(usable, spec)


def _read(path: Path, spec: VoiceSpec) -> dict[int, str]:
    """By line: `phonemes|anything`, a row of a training list, or plain text."""
    fields = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        first, *others = (cell.strip() for cell in line.split("|"))
        if text := others[0] if others and ".wav" in first.lower() else first:
            fields[number] = text
    plain = [number for number, text in fields.items() if not looks_like_ipa(text)]
    return fields | dict(zip(plain, transcribe_all([fields[n] for n in plain], spec), strict=True))


def _recombined(clips: Sequence[Clip], spec: VoiceSpec) -> list[str]:
    """The words of the training texts, as the ends of several clips joined."""
    symbol_of = {index: symbol for symbol, index in spec.symbols.items()}
    generator = random.Random(0)
    texts = []
    for _ in range(min(4 * len(clips) + 40, _MOST_RECOMBINED)):
        words: list[str] = []
        while len(" ".join(words)) < min(110, spec.most_symbols // 2):
            spoken = "".join(symbol_of[token] for token in generator.choice(clips).tokens[1:-1])
            words += spoken.split()[-7:]
        texts.append(" ".join(words))
    return texts
