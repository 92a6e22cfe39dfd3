"""Decoding latents while they are still being generated."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from tenuto.models.xtts.networks.decoder import FRAMES_PER_LATENT, REACH_FRAMES, Decoder, stretch
from tenuto.models.xtts.spec import HOP_SIZE


@torch.no_grad()
def decode(
    decoder: Decoder, latents: Iterable[Tensor], vector: Tensor, speed: float, every: int | None
) -> Iterator[Tensor]:
    """Pieces of [samples] from latents of [width]: one after `every` latents, or one in all.

    A piece holds only samples that no later latent can change, so the pieces join into the
    whole without a crossfade.
    """
    so_far: list[Tensor] = []
    done = 0
    unsettled = REACH_FRAMES + math.ceil(FRAMES_PER_LATENT * (1 + 1 / speed))

    def after_done(frames: Tensor) -> Tensor:
        start = max(done - REACH_FRAMES, 0)
        waveform: Tensor = decoder(frames[:, :, start:], vector)
        return waveform[0, (done - start) * HOP_SIZE :]

    for latent in latents:
        so_far.append(latent)
        if every and len(so_far) % every == 0:
            frames = stretch(torch.stack(so_far)[None], speed)
            if (settled := frames.shape[2] - unsettled) > done:
                yield after_done(frames)[: (settled - done) * HOP_SIZE]
                done = settled
    yield after_done(stretch(torch.stack(so_far)[None], speed))
