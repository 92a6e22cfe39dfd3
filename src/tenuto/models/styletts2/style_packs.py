"""A Kokoro pack for a StyleTTS 2 voice, whose runtimes cannot sample a style for each text."""

from collections.abc import Mapping
from itertools import accumulate, takewhile

import numpy as np
import torch
from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import DiffusionSpeechSettings
from tenuto.models.styletts2.styles import mixed_style
from tenuto.text.sentences import stock_sentences

# In symbols. The rows between them are interpolated.
_LENGTHS = (8, 24, 72, 200)
_TEXTS_OF_A_LENGTH = 4


@torch.no_grad()
def sampled_packs(model: StyleTts2, references: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    """By speaker, [rows, 2 x style channels]: the mean style of `say` for texts of each length.

    `references` are [1, 2 x style channels]. Without style diffusion, they serve every length.
    """
    spec, settings = model.spec, DiffusionSpeechSettings()
    own = {speaker: style for speaker, style in references.items() if style is not None}
    if "diffusion" not in spec.learned and len(own) == len(references):
        return own
    lengths = sorted({min(length, spec.most_symbols) for length in _LENGTHS})
    readings = [[_reading(model, n, at) for at in range(_TEXTS_OF_A_LENGTH)] for n in lengths]

    def mean_style(reference: Tensor | None, texts: list[Tensor]) -> Tensor:
        # Every length gets the same noise, so that the rows differ only as their texts do.
        with randomness.isolated(model.device, 0):
            styles = [mixed_style(model, settings, reference, text, None) for text in texts]
        return torch.cat(styles).mean(dim=0).cpu()

    rows = np.log(np.arange(1, spec.most_symbols + 1))
    shares = np.stack([np.interp(rows, np.log(lengths), one) for one in np.eye(len(lengths))], 1)
    return {
        speaker: torch.from_numpy(shares).float()
        @ torch.stack([mean_style(reference, texts) for texts in readings])
        for speaker, reference in references.items()
    }


def _reading(model: StyleTts2, length: int, number: int) -> Tensor:
    """PL-BERT's [1, tokens, channels], for whole words and a full stop within `length` symbols."""
    spec, sentences = model.spec, stock_sentences()[number::_TEXTS_OF_A_LENGTH]
    words = symbols.transcribe(" ".join(sentences), "en-us", {}, spec.spelling).split()
    starts = accumulate(words, lambda text, word: f"{text} {word}")
    *_, text = words[0][: length - 2], *takewhile(lambda each: len(each) <= length - 2, starts)
    text = text.rstrip(" .,;:!?") + (" ." if spec.spelling == "espeak" else ".")
    ids = spec.encode_known(text)
    tokens = torch.tensor([ids], device=model.device)
    read: Tensor = model.bert(tokens, tokens.new_tensor([len(ids)]))
    return read
