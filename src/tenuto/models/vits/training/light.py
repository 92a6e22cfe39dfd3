"""The losses of the method `light`: short crops, with each clip's alignment kept between steps.

Whole clips cost a CPU most of a step, in the posterior encoder and the flow. A trained voice's
alignments barely move, so they are searched now and then, and each step needs only a crop.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.engine import Context, Loss
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.tensors import uploaded
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.text_encoder import EncodedText
from tenuto.models.vits.training import passes
from tenuto.models.vits.training.batch import ClipBatch, padded
from tenuto.models.vits.training.objectives import Objectives, Reconstruction, flag_failures
from tenuto.models.vits.training.settings import VitsSettings
from tenuto.nn.sequences import crop, random_starts, take, token_of_each_frame

_CROP_FRAMES = 64
# Searching one clip costs about as much as training on two crops. Alignments move most while the
# voice is new to the speaker, so the first searches come sooner.
_FIRST_SEARCHES, _USES_OF_AN_ALIGNMENT = (0, 3, 9, 20), 40
_ENCODED_TEXTS_KEPT = 1000


def crop_frames(settings: VitsSettings) -> int:
    return max(_CROP_FRAMES, settings.segment_frames)


class KeptAlignments:
    """Each clip's durations and how often it was used. Saved, so that a resume is exact."""

    def __init__(self) -> None:
        self.durations: dict[int, Tensor] = {}
        self.uses: dict[int, int] = {}

    def is_due(self, index: int) -> bool:
        uses = self.uses.get(index, 0)
        return uses in _FIRST_SEARCHES or uses % _USES_OF_AN_ALIGNMENT == 0

    def use(self, index: int) -> Tensor:
        """The clip's durations, [tokens]."""
        self.uses[index] = self.uses.get(index, 0) + 1
        return self.durations[index]

    def forget(self) -> None:
        self.durations, self.uses = {}, {}

    def state_dict(self) -> dict[str, Any]:
        return {"durations": self.durations, "uses": self.uses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.durations, self.uses = state["durations"], state["uses"]


class LightObjectives(Objectives):
    def __init__(self, model: Vits, settings: VitsSettings) -> None:
        super().__init__(model, settings)
        self.alignments = KeptAlignments()
        self._frozen_text = lru_cache(_ENCODED_TEXTS_KEPT)(self._encode_one_text)

    def reconstruct(self, context: Context) -> Reconstruction:
        batch: ClipBatch = context.batch
        audio, frames = self.model.spec.audio, crop_frames(self.settings)
        starts = random_starts(batch.frame_counts, frames)
        samples = frames * audio.hop_size + 2 * audio.margin
        waveform = crop(batch.waveform[:, None], starts * audio.hop_size, samples)[:, 0]
        return self._reconstruct(batch, waveform, batch.frame_counts.clamp(max=frames), starts)

    def prior_losses(self, context: Context, reconstruction: Reconstruction) -> dict[str, Loss]:
        batch: ClipBatch = context.batch
        encoded, audio = reconstruction.encoded, self.model.spec.audio
        frames = crop_frames(self.settings)
        text = self.encode_text(batch)
        durations = self._durations(context, text)
        owners = token_of_each_frame(durations, batch.waveform.shape[1] // audio.hop_size)
        owners = crop(owners[:, None], reconstruction.first_frames, frames)[:, 0]
        flowed = self.model.flow(encoded.latent, encoded.frame_mask, encoded.speaker)
        kl = passes.kl_loss(flowed, encoded, take(text.mean, owners), take(text.log_scale, owners))
        return {
            "kl": Loss(kl, self.settings.losses.kl, per="frames"),
            **self.duration_loss(batch, text, durations, encoded.speaker),
        }

    def encode_text(self, batch: ClipBatch) -> EncodedText:
        if self.settings.train_text:
            return super().encode_text(batch)
        width = batch.tokens.shape[1]
        texts = [
            self._frozen_text(tuple(tokens[:count]))
            for tokens, count in zip(
                batch.tokens.tolist(), batch.token_counts.tolist(), strict=True
            )
        ]
        return EncodedText(
            *(
                torch.cat([F.pad(values, (0, width - values.shape[2])) for values in of_each_text])
                for of_each_text in zip(*texts, strict=True)
            )
        )

    @torch.no_grad()
    def _encode_one_text(self, tokens: tuple[int, ...]) -> EncodedText:
        row = torch.tensor([tokens], device=self.model.device)
        text: EncodedText = self.model.text_encoder(row, torch.ones_like(row)[:, None].float())
        return text

    def _durations(self, context: Context, text: EncodedText) -> Tensor:
        """[batch, tokens], all zero for a clip that cannot be aligned."""
        rows = [self._durations_of(context, text, row) for row in range(len(context.batch.indices))]
        return padded(rows, self.model.device)

    def _durations_of(self, context: Context, text: EncodedText, row: int) -> Tensor:
        batch: ClipBatch = context.batch
        kept, index, clip = self.alignments, batch.indices[row], batch.origin.clips[row]
        if kept.is_due(index):
            alone = slice(row, row + 1)
            durations = self._search(context, text, alone, clip.frames, len(clip.tokens))[0]
            if not durations.any():
                return durations
            kept.durations[index] = durations
        return kept.use(index)

    @torch.no_grad()
    def _search(
        self, context: Context, text: EncodedText, rows: slice, frames: int, tokens: int
    ) -> Tensor:
        """Durations [rows, tokens], of clips that have at most so many frames and tokens."""
        batch: ClipBatch = context.batch
        model, audio = self.model, self.model.spec.audio
        frame_counts, token_counts = batch.frame_counts[rows], batch.token_counts[rows]
        waveform = batch.waveform[rows, : frames * audio.hop_size + 2 * audio.margin]
        # With noise of its own, a step draws the same numbers whether or not it searches.
        with randomness.isolated(model.device, context.step):
            encoded = passes.encode_audio(model, waveform, frame_counts, batch.speaker_ids[rows])
        flowed = model.flow(encoded.latent, encoded.frame_mask, encoded.speaker)
        own_text = EncodedText(*(values[rows, :, :tokens] for values in text))
        return flag_failures(context, passes.align(flowed, own_text, token_counts, frame_counts))


class LightObjectivesOnGpu(LightObjectives):
    """A whole batch costs a GPU no more than one clip, and nothing is read back from it."""

    def encode_text(self, batch: ClipBatch) -> EncodedText:
        # Kept texts would take up to a gigabyte of its memory.
        return Objectives.encode_text(self, batch)

    def _durations(self, context: Context, text: EncodedText) -> Tensor:
        batch: ClipBatch = context.batch
        kept, device = self.alignments, self.model.device
        for index in batch.indices:
            # As a checkpoint gives them.
            if index in kept.durations and kept.durations[index].is_cpu:
                kept.durations[index] = uploaded(kept.durations[index], device)
        if any(map(kept.is_due, batch.indices)):
            self._search_again(context, text)
        durations = padded([kept.use(index) for index in batch.indices], device)
        context.flag("no search has aligned a clip yet", ~durations.any(1))
        return durations

    def _search_again(self, context: Context, text: EncodedText) -> None:
        batch: ClipBatch = context.batch
        kept, frames = self.alignments, batch.waveform.shape[1] // self.model.spec.audio.hop_size
        found = self._search(context, text, slice(None), frames, batch.tokens.shape[1])
        for index, clip, row in zip(batch.indices, batch.origin.clips, found, strict=True):
            # A search that fails gives zeros, and the clip then keeps what it had.
            new = row[: len(clip.tokens)]
            kept.durations[index] = torch.where(new > 0, new, kept.durations.get(index, new))
