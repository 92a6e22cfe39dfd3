"""Sampling codes one at a time."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tenuto.errors import InputError
from tenuto.models.xtts.networks.gpt import Gpt
from tenuto.models.xtts.spec import CODES_PER_SECOND, Sampling

# What the length guard allows beside the characters' own time, for breath and silence.
_SPARE_SECONDS = 1.2


def allowed_codes(characters: int, sampling: Sampling) -> float:
    if sampling.seconds_per_character is None:
        return math.inf
    return math.ceil(
        (_SPARE_SECONDS + characters * sampling.seconds_per_character) * CODES_PER_SECOND
    )


def probabilities(logits: Tensor, seen: Tensor, sampling: Sampling) -> Tensor:
    """Of each next code, from `logits` [codes] and whether each has been `seen` [codes]."""
    penalty = sampling.repetition_penalty
    scores = torch.where(seen, torch.where(logits < 0, logits * penalty, logits / penalty), logits)
    ranked, order = scores.sort(descending=True, stable=True)
    kept = 1 if sampling.temperature == 0 else sampling.top_k or len(ranked)
    chances = ((ranked[:kept] - ranked[0]).double() / (sampling.temperature or 1)).softmax(0)
    chances = chances * (chances.cumsum(0) - chances < sampling.top_p)
    return torch.zeros_like(logits).scatter(0, order[:kept], (chances / chances.sum()).float())


class Generation:
    """Iterating gives each step's latent [width], up to and with the one that chose to stop.

    The draws are made on the CPU from `seed` alone.
    """

    def __init__(
        self,
        gpt: Gpt,
        prompt: Tensor,
        tokens: Sequence[int],
        sampling: Sampling,
        most: int,
        seed: int,
    ) -> None:
        self._gpt, self._prompt, self._tokens = gpt, prompt, tokens
        self._sampling, self._most, self._seed = sampling, most, seed
        self.codes: list[int] = []
        self.stopped = False

    @torch.no_grad()
    def __iter__(self) -> Iterator[Tensor]:
        gpt, generator = self._gpt, torch.Generator().manual_seed(self._seed)
        tokens = torch.tensor([self._tokens], device=self._prompt.device)
        latent, cache = gpt.begin(self._prompt, tokens, self._most)
        seen = torch.zeros(gpt.stop_code + 1, dtype=torch.bool)
        # coqui-tts holds the prompt's place with code 1, and so penalises it from the start.
        seen[[1, gpt.start_code]] = True
        self.codes, self.stopped = [], False
        while True:
            yield latent
            logits = gpt.code_head(latent).float().cpu()
            if not logits.isfinite().all():
                raise InputError("This voice gives non-finite values. Use an earlier checkpoint.")
            chances = probabilities(logits, seen, self._sampling)
            code = int(torch.multinomial(chances, 1, generator=generator))
            if code == gpt.stop_code:
                self.stopped = True
                return
            self.codes.append(code)
            if len(self.codes) == self._most:
                return
            seen[code] = True
            latent = gpt.advance(code, len(self.codes), cache)
