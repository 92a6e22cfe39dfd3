"""Rebuilding the training parts that a published voice lacks, from that voice's own speech.

The voice speaks, which shows the latents and durations behind its audio. The posterior encoder
then learns to find those latents again, and the duration posterior to explain those durations.
A new harmonic source learns to read pitch from the latents.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.engine import Context, Loss, Portion
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.tensors import pinned_for, to_device
from tenuto.models.clips import Origin
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training import harmonics
from tenuto.models.vits.training.batch import length_for, padded
from tenuto.models.vits.training.settings import LossWeights
from tenuto.nn.sequences import length_mask

_CROP_FRAMES = 64
_CROPS_PER_SENTENCE_OF_DURATIONS = 12
_STEPS_PER_EPOCH = 1000
# The speech grows with the stage, so a short budget pays for little of it.
_USES_OF_A_FRAME = 16
_FIRST_FRAMES, _MOST_FRAMES = 500, 300_000
_MOST_FRAMES_PER_SENTENCE = 2000
_FRAMES_FOR_PITCH = 5000
# Noise, length scale and duration noise. The prior has its full width, since the posterior must
# explain every latent that it can give.
_SCALES = (1.0, 1.0, 0.8)


@dataclass(frozen=True)
class _Sentence:
    tokens: Tensor
    durations: Tensor
    features: Tensor
    latent: Tensor
    harmonics: Tensor
    speaker: int


@dataclass(frozen=True)
class SpokenBatch:
    """Crops, as `features` and `latent` [crops, channels, frames] with `crop_speakers` [crops].

    Whole sentences, as `tokens` and `durations` [sentences, tokens] with counts and speakers.
    For a voice with them, `harmonics` [crops, 1 + harmonics, frames] holds the crops' pitch and
    log amplitudes, and `usual_hz` is the median pitch of the speech so far.
    """

    features: Tensor
    latent: Tensor
    harmonics: Tensor
    usual_hz: float
    crop_speakers: Tensor
    tokens: Tensor
    token_counts: Tensor
    durations: Tensor
    sentence_speakers: Tensor
    origin: Origin


class OwnSpeech:
    """Batches of the voice's own speech. The networks that speak must stay frozen meanwhile."""

    def __init__(self, model: Vits, texts: Sequence[Sequence[int]], crops: int, seed: int) -> None:
        self._model = model
        self._texts = texts
        self._crops = crops
        self._seed = seed
        self._spoken: list[_Sentence] = []
        self._frame_totals = [0]

    def __len__(self) -> int:
        return _STEPS_PER_EPOCH

    def batches(self, portion: Portion) -> Iterator[SpokenBatch]:
        for index in range(portion.start, _STEPS_PER_EPOCH, portion.stride):
            yield self._batch(portion.epoch * _STEPS_PER_EPOCH + index, portion.order)

    def largest(self) -> SpokenBatch:
        return self._batch(0, 0)

    def release(self) -> None:
        self._spoken, self._frame_totals = [], [0]

    def _batch(self, index: int, order: int) -> SpokenBatch:
        wanted = _FIRST_FRAMES + index * self._crops * _CROP_FRAMES // _USES_OF_A_FRAME
        wanted = min(wanted, _MOST_FRAMES)
        while self._frame_totals[-1] < wanted:
            self._spoken.append(self._speak(len(self._spoken)))
            self._frame_totals.append(self._frame_totals[-1] + self._spoken[-1].latent.shape[1])
        generator = np.random.default_rng([self._seed, index, 0, order])
        picks = generator.integers(wanted, size=self._crops)
        chosen = [
            self._spoken[at - 1] for at in np.searchsorted(self._frame_totals, picks, "right")
        ]
        frames = min(_CROP_FRAMES, *(sentence.latent.shape[1] for sentence in chosen))
        starts = [generator.integers(s.latent.shape[1] - frames + 1) for s in chosen]
        crops = [(s, slice(start, start + frames)) for s, start in zip(chosen, starts, strict=True)]
        whole = chosen[::_CROPS_PER_SENTENCE_OF_DURATIONS]
        token_counts = torch.tensor([len(sentence.tokens) for sentence in whole])
        audio, device = self._model.spec.audio, self._model.device
        batch = SpokenBatch(
            features=torch.stack([sentence.features[:, span] for sentence, span in crops]),
            latent=torch.stack([sentence.latent[:, span] for sentence, span in crops]),
            harmonics=torch.stack([sentence.harmonics[:, span] for sentence, span in crops]),
            usual_hz=self._usual_hz(wanted),
            crop_speakers=torch.tensor([sentence.speaker for sentence in chosen]),
            tokens=padded([sentence.tokens for sentence in whole], device),
            token_counts=token_counts,
            durations=padded([sentence.durations for sentence in whole], device),
            sentence_speakers=torch.tensor([sentence.speaker for sentence in whole]),
            origin=Origin(
                clips=[],
                frames=len(crops) * frames,
                tokens=int(token_counts.sum()),
                audio_seconds=len(crops) * frames * audio.hop_size / audio.sample_rate,
            ),
        )
        pinned: SpokenBatch = pinned_for(batch, device)
        return pinned

    def _usual_hz(self, frames: int) -> float:
        first = self._spoken[: np.searchsorted(self._frame_totals, min(frames, _FRAMES_FOR_PITCH))]
        hertz = torch.cat([sentence.harmonics[:1].flatten() for sentence in first])
        return float(hertz[hertz > 0].median()) if hertz.any() else 0.0

    @torch.no_grad()
    def _speak(self, index: int) -> _Sentence:
        model, tokens = self._model, torch.tensor(self._texts[index % len(self._texts)])
        generator = np.random.default_rng([self._seed, index, 1])
        speaker = int(generator.integers(max(len(model.spec.speakers), 1)))
        device, others = model.device, ([len(tokens)], _SCALES, [speaker])
        inputs = pinned_for([padded([tokens], device), *map(torch.tensor, others)], device)
        with randomness.isolated(device, int(generator.integers(2**32))):
            spoken = model(
                *to_device(inputs, device), _MOST_FRAMES_PER_SENTENCE, partial(length_for, device)
            )
        with_margins = model.spectrogram.add_margins(spoken.waveform)
        magnitudes = model.spectrogram.magnitudes(with_margins)
        measured = magnitudes[0, :0]
        if model.spec.architecture.harmonics:
            hertz, log_amplitudes = harmonics.measure(model, with_margins, magnitudes)
            measured = torch.cat([hertz, log_amplitudes[0]])
        durations = spoken.durations[0, : len(tokens)].cpu()
        frames = int(durations.sum().clamp(1, _MOST_FRAMES_PER_SENTENCE))
        tracks = [model.posterior_features(magnitudes)[0], spoken.latent[0], measured]
        together = torch.cat(tracks)[:, :frames].cpu()
        features, latent, measured = together.split([len(track) for track in tracks])
        return _Sentence(tokens, durations, features, latent, measured, speaker)


def rebuilding_losses(
    model: Vits, parts: Sequence[str], weights: LossWeights, context: Context
) -> dict[str, Loss]:
    batch: SpokenBatch = context.batch
    speaker = model.speaker_vectors(batch.crop_speakers)
    frame_mask = torch.ones_like(batch.latent[:, :1])
    losses: dict[str, Loss] = {}
    if "harmonics" in parts:
        contour = model.harmonics.read(batch.latent, frame_mask, speaker)
        measured = harmonics.Harmonics(batch.harmonics[:, 0], batch.harmonics[:, 1:])
        losses |= harmonics.source_losses(
            model.harmonics, contour, measured, batch.usual_hz, frame_mask, weights
        )
    if "posterior" in parts:
        mean, log_scale = model.posterior(batch.features, frame_mask, speaker)
        surprise = F.mse_loss(mean, batch.latent, reduction="none") * (-2 * log_scale).exp() / 2
        per_frame = (surprise + log_scale + math.log(2 * math.pi) / 2).sum(1).mean()
        losses["latent"] = Loss(per_frame, per="frames")
    if "duration_posterior" in parts:
        token_mask = length_mask(batch.token_counts, batch.tokens.shape[1])
        hidden = model.text_encoder(batch.tokens, token_mask).hidden
        speaker = model.speaker_vectors(batch.sentence_speakers)
        bound = model.duration_posterior(
            model.durations, batch.durations, hidden, token_mask, speaker
        )
        losses["duration"] = Loss(bound, per="tokens")
    return losses
