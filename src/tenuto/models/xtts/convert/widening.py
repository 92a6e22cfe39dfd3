"""Fitting a narrow decoder and speaker encoder into the one size that coqui-tts builds."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from tenuto.models.xtts.networks.decoder import Decoder
from tenuto.models.xtts.networks.speaker_encoder import SpeakerEncoder
from tenuto.models.xtts.spec import SPEAKER_SIZE, Architecture
from tenuto.weights.loading import DIRECTION, Unfilled


def _padded(tensor: Tensor, shape: torch.Size) -> Tensor:
    wide = tensor.new_zeros(shape)
    wide[tuple(slice(size) for size in tensor.shape)] = tensor
    return wide


def widened(tensors: Mapping[str, Tensor], width: int) -> dict[str, Tensor]:
    """Our `tensors` with channels added that no other reads, so every output stays the same."""
    full = Architecture(width=width, heads=1)
    with Unfilled():
        parts = nn.ModuleDict({"decoder": Decoder(full), "speaker_encoder": SpeakerEncoder(full)})
    result = dict(tensors)
    for name, wanted in parts.state_dict().items():
        narrow = tensors[name]
        if name == "speaker_encoder.output.weight":
            # It reads all the means, and then all the deviations.
            halves = (SPEAKER_SIZE, 2, -1)
            result[name] = _padded(narrow.view(halves), wanted.view(halves).shape).flatten(1)
        else:
            result[name] = _padded(narrow, wanted.shape)
        if name.endswith(DIRECTION):
            # Their magnitude is 0, but a direction of zeros would give NaN.
            result[name][len(narrow) :] = 1
    return result
