"""Coqui's models of one language, whose language embedding is a constant."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

LANGUAGES = "emb_l.weight"

_SYMBOLS = "text_encoder.embedding.weight"
_INTO_DURATIONS = "duration_predictor.cond_lang"


def with_language_folded(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same network without the embedding, which must have one row.

    Coqui appends the row to each symbol's vector, and adds a projection of it to the first layer
    of the durations. Here it widens the symbol table and joins that layer's bias.
    """
    rest = dict(tensors)
    language, symbols = rest.pop(LANGUAGES)[0].float(), rest[_SYMBOLS].float()
    # The encoder scales its table by the root of the width. Coqui does so before it appends.
    joined = torch.cat(
        [symbols * math.sqrt(symbols.shape[1]), language.expand(len(symbols), -1)], dim=1
    )
    rest[_SYMBOLS] = joined / math.sqrt(joined.shape[1])
    weight, bias = (rest.pop(f"{_INTO_DURATIONS}.{leaf}").float() for leaf in ("weight", "bias"))
    first_bias = "durations.text_net.input.bias"
    rest[first_bias] = rest[first_bias] + weight[:, :, 0] @ language + bias
    return rest
