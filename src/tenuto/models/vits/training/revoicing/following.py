"""The revoicer that speaks follows the one that learns: averaged, and with its variety restored."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.engine.loop.measuring import in_eval_mode
from tenuto.engine.runtime.tensors import to_device
from tenuto.models.clips import spread_over
from tenuto.models.vits.networks.revoicer import ROUNDING, Predictors, Revoicer, accents, smoothed
from tenuto.models.vits.training.revoicing.batches import Batch, Collator
from tenuto.models.vits.training.revoicing.lessons import Lessons

_SLOWEST_AVERAGE = 0.005
_UPDATES_BETWEEN_FITS = 100
_UNSEEN_FRAMES, _SEEN_FRAMES = 2500, 25_000
# Beyond these, little of what is stretched was predicted from the text.
_MOST_GAIN, _MOST_LEVEL_GAIN, _MOST_MOVE_GAIN, _MOST_MELODY_GAIN = 3.0, 1.15, 2.5, 1.25
# Harmonics only sample an envelope, so the higher the voice, the more measuring it blurs it.
_SHARPENING_A_HERTZ, _MOST_SHARPENING = 0.0014, 0.35
# In noisy clips fine detail varies by chance, and restoring that makes a voice less like its owner.
_MOST_CONTRAST_IN_NOISE = 1.8


class Follower:
    """The gains are fitted on held-out clips, since a learned clip is predicted too well."""

    def __init__(
        self,
        revoicer: Revoicer,
        learner: Predictors,
        lessons: Lessons,
        collate: Collator,
        clips: tuple[Sequence[Clip], Sequence[Clip]],
    ) -> None:
        self._revoicer, self._learner, self._lessons = revoicer, learner, lessons
        self._collate, self._clips = collate, clips
        self._updates = 0

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._updates = state["updates"]

    @torch.no_grad()
    def take_over(self) -> None:
        """From here on, the revoicer speaks, as the recordings' speakers."""
        self._revoicer.predictors.load_state_dict(self._learner.state_dict())
        self.take_the_habits()

    @torch.no_grad()
    def take_the_habits(self) -> None:
        """The learner's targets are in units of these, so they follow a change of the clips."""
        for name, value in vars(self._lessons.habits).items():
            getattr(self._revoicer, name).copy_(value)
        self._fit()

    @torch.no_grad()
    def follow(self) -> None:
        self._updates += 1
        share = max(5 / (self._updates + 5), _SLOWEST_AVERAGE)
        averages: list[Tensor] = list(self._revoicer.predictors.parameters())
        torch._foreach_lerp_(averages, list(self._learner.parameters()), share)
        if self._updates % _UPDATES_BETWEEN_FITS == 0:
            self._fit()

    @cached_property
    def _batches(self) -> tuple[Batch, Batch]:
        training, held_out = self._clips
        seen = self._collate.texts(spread_over(training, _SEEN_FRAMES))
        unseen = self._collate.whole(spread_over(held_out, _UNSEEN_FRAMES))
        device = self._revoicer.pace.device
        return to_device(seen, device), to_device(unseen, device)

    def _fit(self) -> None:
        seen, unseen = self._batches
        with in_eval_mode([self._revoicer]):
            self._fit_frames(unseen)
            self._fit_phrasing(seen, unseen)

    def _fit_frames(self, batch: Batch) -> None:
        revoicer, predictors, mask = self._revoicer, self._revoicer.predictors, batch.frame_mask
        identity = predictors.identify(batch.frame_tokens, batch.speaker_ids)
        predicted = predictors.shape(batch.frames, identity, batch.pitch, batch.voiced, mask)
        ratios = _gain(_spread(batch.envelopes, mask), _spread(predicted, mask))[None]
        sharpening = (_SHARPENING_A_HERTZ * revoicer.usual_hz.mean()).clamp(max=_MOST_SHARPENING)
        contrast = (1 + sharpening) * smoothed(ratios, torch.ones_like(ratios), 3)[0]
        noisy = fmean(clip.was_noisy for clip in self._clips[0])
        revoicer.contrast.copy_(contrast.lerp(contrast.clamp(max=_MOST_CONTRAST_IN_NOISE), noisy))
        # The first two are the level and the tilt, which make no formant sharper.
        revoicer.contrast[:2] = ratios[0, :2].clamp(max=_MOST_LEVEL_GAIN)
        moves = predictors.excite(batch.frames, identity, mask)[1]
        sizes = _size(batch.moves, batch.voiced), _size(moves, batch.voiced)
        revoicer.move_gain.copy_(_gain(*sizes).clamp(max=_MOST_MOVE_GAIN))

    def _fit_phrasing(self, seen: Batch, unseen: Batch) -> None:
        revoicer, predictors = self._revoicer, self._revoicer.predictors
        known, new = (
            predictors.phrase(b.text, predictors.identify(b.tokens, b.speaker_ids), b.token_mask)
            for b in (seen, unseen)
        )
        sizes = (
            _size(accents(melody, batch.token_mask[..., 0]), batch.voiced_share)
            for melody, batch in ((seen.melody, seen), (new.melody, unseen))
        )
        revoicer.accent_gain.copy_(_gain(*sizes))
        accented = revoicer.accented(new.melody, unseen.token_mask[..., 0])
        ranges = _spread(seen.melody, seen.voiced_share), _spread(accented, unseen.voiced_share)
        revoicer.melody_gain.copy_(_gain(*ranges).clamp(max=_MOST_MELODY_GAIN))
        spoken = revoicer.accented(known.melody, seen.token_mask[..., 0]) * revoicer.melody_gain
        # Pitch is in spreads from the median, so half of it must lie on either side of 0.
        middle = spoken.masked_fill(seen.voiced_share < 0.5, torch.nan).nanmedian()
        revoicer.melody_shift.copy_(-middle.nan_to_num())
        lengths = (seen.base_lengths + ROUNDING) * seen.token_mask[..., 0]
        recorded, predicted = ((lengths * each.exp()).sum() for each in (seen.stretch, known[0]))
        revoicer.pace.copy_(recorded / predicted)


def _spread(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted standard deviation over the first two dimensions."""
    total = weights.sum().clamp(min=1e-6)
    mean = (values * weights).sum((0, 1)) / total
    return (((values - mean).square() * weights).sum((0, 1)) / total + 1e-8).sqrt()


def _size(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean magnitude. Unlike a spread, it heeds the tracker's rare errors little."""
    return (values.abs() * weights).sum() / weights.sum().clamp(min=1e-6) + 1e-6


def _gain(recorded: Tensor, predicted: Tensor) -> Tensor:
    return (recorded / predicted).clamp(1, _MOST_GAIN)
