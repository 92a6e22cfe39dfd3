"""Running the layers of a transformers Whisper, without paying for the silence after a clip.

Whisper pads every clip to 30 seconds, and mishears it if the padding is cut off. But the padding's
frames are nearly alike, so one of every few can stand for the others. Its attention score rises by
the logarithm of their number, which gives it the weight that they would have had together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

SAMPLES_A_FRAME = 320
# Whisper finds the end of the speech in the first frames of the padding, so these all stay.
_MARGIN = 25
_RUN = 16


@dataclass(frozen=True)
class Encoded:
    """`frames` are [frames, channels]. `log_counts` [frames] tell how many each stands for."""

    frames: Tensor
    log_counts: Tensor


def _places(spoken: int, whole: int) -> tuple[Tensor, Tensor]:
    """The frames to keep, and how many each stands for. Both are [frames]."""
    dense = min(spoken + _MARGIN, whole)
    starts = torch.cat([torch.arange(dense), torch.arange(dense, whole, _RUN)])
    counts = starts.diff(append=torch.tensor([whole]))
    return starts + counts // 2, counts


def _heads(attention: Any, hidden: Tensor) -> Tensor:
    """[clips, steps, channels] to [clips, heads, steps, channels of a head]"""
    return hidden.view(*hidden.shape[:2], attention.num_heads, -1).transpose(1, 2)


def _keys_and_values(attention: Any, hidden: Tensor) -> tuple[Tensor, Tensor]:
    return _heads(attention, attention.k_proj(hidden)), _heads(attention, attention.v_proj(hidden))


def _attended(
    attention: Any, hidden: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
) -> Tensor:
    queries = _heads(attention, attention.q_proj(hidden))
    mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    output: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return output


def _fed_forward(layer: Any, hidden: Tensor) -> Tensor:
    output: Tensor = layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
    return output


def encode(encoder: Any, features: Tensor, spoken: int) -> Encoded:
    """`features` are [bands, 3000]. Of the 1500 frames, those after `spoken` are padding."""
    positions = encoder.embed_positions.weight
    places, counts = (each.to(features.device) for each in _places(spoken, len(positions)))
    reach = min(spoken + _MARGIN, len(positions))
    hidden = F.gelu(encoder.conv2(F.gelu(encoder.conv1(features[None, :, : 2 * reach + 2])))).mT
    hidden = hidden[:, places.clamp(max=reach - 1)] + positions[places]
    log_counts = counts.to(hidden.dtype).log()
    for layer in encoder.layers:
        normed = layer.self_attn_layer_norm(hidden)
        memory = _keys_and_values(layer.self_attn, normed)
        hidden = hidden + _attended(layer.self_attn, normed, *memory, log_counts[None, None, None])
        hidden = hidden + _fed_forward(layer, hidden)
        # Some frames of the large models outgrow fp16.
        hidden = hidden.clamp(-60_000, 60_000)
    return Encoded(encoder.layer_norm(hidden)[0], log_counts)


class Decoder:
    """Writes the texts of some clips, and remembers the tokens that it was given."""

    def __init__(self, model: Any, clips: Sequence[Encoded]) -> None:
        self._decoder, self._to_logits = model.get_decoder(), model.proj_out
        frames = pad_sequence([clip.frames for clip in clips], batch_first=True)
        counts = pad_sequence([clip.log_counts for clip in clips], True, -torch.inf)
        self._log_counts = counts[:, None, None]
        layers = self._decoder.layers
        self._heard = [_keys_and_values(layer.encoder_attn, frames) for layer in layers]
        self._written = [(keys[:, :, :0], values[:, :, :0]) for keys, values in self._heard]

    def keep(self, clips: Tensor) -> None:
        """Forgets all but these [clips] of the present ones."""
        self._log_counts = self._log_counts[clips]
        for pairs in (self._heard, self._written):
            for at, (keys, values) in enumerate(pairs):
                pairs[at] = keys[clips], values[clips]

    def logits_after(self, tokens: Tensor) -> Tensor:
        """The next tokens [clips, steps] to [clips, steps, vocabulary], in fp32."""
        before, decoder = self._written[0][0].shape[2], self._decoder
        steps = torch.arange(before + tokens.shape[1], device=tokens.device)
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[steps[before:]]
        earlier = steps[before:, None] >= steps
        for at, layer in enumerate(decoder.layers):
            normed = layer.self_attn_layer_norm(hidden)
            pairs = zip(self._written[at], _keys_and_values(layer.self_attn, normed), strict=True)
            keys, values = (torch.cat(pair, 2) for pair in pairs)
            self._written[at] = keys, values
            hidden = hidden + _attended(layer.self_attn, normed, keys, values, earlier)
            normed = layer.encoder_attn_layer_norm(hidden)
            hidden = hidden + _attended(
                layer.encoder_attn, normed, *self._heard[at], self._log_counts
            )
            hidden = hidden + _fed_forward(layer, hidden)
        logits: Tensor = self._to_logits(decoder.layer_norm(hidden))
        return logits.float()
