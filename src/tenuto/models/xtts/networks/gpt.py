"""The language model over a prompt, text tokens and audio codes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.xtts.networks.adapters import AdaptableLinear
from tenuto.models.xtts.networks.prompt_encoder import PromptEncoder
from tenuto.models.xtts.networks.transformer import INITIAL_DEVIATION, LayerCache, Transformer
from tenuto.models.xtts.spec import Architecture
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.nn.attention import unplanned_attention
from tenuto.nn.cpu.products import Linear

# A GPU plans attention anew for each length. Coarser steps would waste much of so large a pass.
_GPU_LENGTH_STEP = 32


def _padding_for(device: torch.device, length: int) -> int:
    return 0 if device.type == "cpu" else -length % _GPU_LENGTH_STEP


def _table(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=INITIAL_DEVIATION)
    return table


def _take(hidden: Tensor, positions: Tensor) -> Tensor:
    """[batch, length, width] at [batch, count]. A position past the end is padding."""
    inside = positions.clamp(max=hidden.shape[1] - 1)
    return hidden.gather(1, inside[:, :, None].expand(-1, -1, hidden.shape[2]))


class Gpt(nn.Module):
    """A latent is the output from which `code_head` predicts the next code."""

    def __init__(self, sizes: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__()
        width = sizes.width
        self.start_token, self.stop_token = vocabulary.start, vocabulary.stop
        self.start_code, self.stop_code = sizes.codebook_size, sizes.codebook_size + 1
        self.prompt_encoder = PromptEncoder(sizes)
        self.text_embedding = _table(vocabulary.size, width)
        self.text_positions = _table(sizes.text_positions, width)
        self.code_embedding = _table(sizes.codebook_size + 2, width)
        self.code_positions = _table(sizes.code_positions, width)
        self.transformer = Transformer(sizes)
        self.latent_norm = nn.LayerNorm(width)
        self.text_head = Linear(width, vocabulary.size)
        self.code_head = Linear(width, sizes.codebook_size + 2)

    def add_adapters(self, rank: int) -> None:
        """From now on only the adapters learn."""
        self.requires_grad_(False)
        for layer in self.transformer.modules():
            if isinstance(layer, AdaptableLinear):
                layer.add_adapter(rank)

    def _embed_text(self, tokens: Tensor) -> Tensor:
        framed = F.pad(F.pad(tokens, (1, 0), value=self.start_token), (0, 1), value=self.stop_token)
        embedded: Tensor = self.text_embedding(framed)
        return embedded + self.text_positions.weight[: framed.shape[1]]

    def _embed_codes(self, codes: Tensor, first_position: int = 0) -> Tensor:
        embedded: Tensor = self.code_embedding(codes)
        return embedded + self.code_positions.weight[first_position:][: codes.shape[1]]

    def forward(
        self,
        prompt: Tensor,
        tokens: Tensor,
        token_counts: Tensor,
        codes: Tensor,
        show_text_stop: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """The text's outputs [batch, 1 + tokens, width], and latents [batch, 1 + codes, width].

        `prompt`: [batch, prompt vectors, width]. `tokens` [batch, tokens] are padded with the stop
        token, and `codes` are [batch, codes]. Output i has seen only the entries before i.
        """
        text = self._embed_text(tokens)
        audio = self._embed_codes(F.pad(codes, (1, 0), value=self.start_code))
        # Each row's codes move up to the end of its own text. All padding then comes last,
        # where causal attention needs no mask to ignore it.
        text_end = token_counts[:, None] + (2 if show_text_stop else 1)
        length = text.shape[1] + audio.shape[1]
        length += _padding_for(tokens.device, prompt.shape[1] + length)
        places = torch.arange(length, device=tokens.device)
        sources = torch.where(places < text_end, places, places - text_end + text.shape[1])
        packed = _take(torch.cat([text, audio], 1), sources)
        hidden = self.transformer(torch.cat([prompt, packed], 1))
        outputs = self.latent_norm(hidden[:, prompt.shape[1] :])
        return outputs[:, : text.shape[1] - 1], _take(outputs, text_end + places[: audio.shape[1]])

    def begin(self, prompt: Tensor, tokens: Tensor, room: int) -> tuple[Tensor, list[LayerCache]]:
        """The first latent [width] for `tokens` [1, tokens], and a cache for `room` codes."""
        start = self._embed_codes(tokens.new_full((1, 1), self.start_code))
        prefix = torch.cat([prompt, self._embed_text(tokens), start], 1)
        cache = self.transformer.new_cache(prefix.shape[1] + room)
        with unplanned_attention():
            return self.latent_norm(self.transformer(prefix, cache)[0, -1]), cache

    def advance(self, code: int, position: int, cache: list[LayerCache]) -> Tensor:
        """The latent [width] that follows `code`. The first code has position 1."""
        codes = torch.full((1, 1), code, device=self.code_head.weight.device)
        with unplanned_attention():
            hidden = self.transformer(self._embed_codes(codes, position), cache)
        latent: Tensor = self.latent_norm(hidden[0, 0])
        return latent
