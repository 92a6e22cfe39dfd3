"""Batches of excerpts: a crop of a clip's frames, and one of its tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.data.threads import mapped_ahead
from tenuto.engine import Portion
from tenuto.engine.runtime.tensors import pinned_for
from tenuto.models.clips import Origin
from tenuto.models.vits.networks.revoicer import ROUNDING, describe_tokens, evened, smoothed
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.training.batch import length_for
from tenuto.models.vits.training.extension import speaker_id
from tenuto.models.vits.training.revoicing.lessons import Lessons

CROP_FRAMES, _CROP_TOKENS = 64, 64
_CLIPS_IN_MEMORY = 1500
_MELODY_FRAMES = 15
# The silence around a clip is where it was cut, and no habit of the speaker's.
_ENDS, _MOST_FRAMES_AT_AN_END = (slice(2), slice(-2, None)), 4

_Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Excerpt:
    clip: Clip
    frames: range
    tokens: range


@dataclass(frozen=True)
class Batch:
    """Inputs and targets in the units of `Predictors`, and masks [batch, length, 1].

    The first group has a row for each frame of the excerpts, and the second for each token.
    `voiced_share` is how much of each token is voiced.
    """

    frames: Tensor
    frame_tokens: Tensor
    pitch: Tensor
    moves: Tensor
    voiced: Tensor
    envelopes: Tensor
    frame_mask: Tensor

    text: Tensor
    tokens: Tensor
    base_lengths: Tensor
    stretch: Tensor
    melody: Tensor
    voiced_share: Tensor
    token_mask: Tensor

    speaker_ids: Tensor
    envelope_spread: Tensor
    origin: Origin


class Collator:
    def __init__(self, lessons: Lessons, spec: VoiceSpec, device: torch.device) -> None:
        self._lessons, self._spec, self._device = lessons, spec, device
        self._examples = lru_cache(_CLIPS_IN_MEMORY)(self._whole_example)

    def __call__(self, excerpts: Sequence[Excerpt]) -> Batch:
        rows = [self._row(excerpt) for excerpt in excerpts]
        clips = [excerpt.clip for excerpt in excerpts]
        audio, frames = self._spec.audio, sum(len(excerpt.frames) for excerpt in excerpts)
        columns = {name: self._stacked([row[name] for row in rows]) for name in rows[0]}
        batch = Batch(
            **columns | {"frames": columns["frames"].float()},
            speaker_ids=torch.tensor([speaker_id(self._spec, clip) for clip in clips]),
            envelope_spread=self._lessons.habits.envelope_spread,
            origin=Origin(
                clips,
                lambda chosen: self([excerpts[row] for row in chosen]),
                tokens=sum(len(excerpt.tokens) for excerpt in excerpts),
                frames=frames,
                audio_seconds=frames * audio.hop_size / audio.sample_rate,
            ),
        )
        pinned: Batch = pinned_for(batch, self._device)
        return pinned

    def each(self, groups: Iterator[list[Excerpt]]) -> Iterator[Batch]:
        """On a GPU, where making a batch takes much of a step's time, they are made ahead."""
        # The first may have to study the clips, which only this thread may do.
        yield from map(self, islice(groups, 1))
        is_ahead = self._device.type != "cpu"
        yield from mapped_ahead(self, groups, threads=1, ahead=2) if is_ahead else map(self, groups)

    def texts(self, clips: Sequence[Clip]) -> Batch:
        """All their tokens, and only a first frame."""
        return self([Excerpt(clip, range(1), range(len(clip.tokens))) for clip in clips])

    def whole(self, clips: Sequence[Clip]) -> Batch:
        return self([Excerpt(c, range(c.frames), range(len(c.tokens))) for c in clips])

    def crop(self, clip: Clip, place: float) -> Excerpt:
        """Around `place`, from 0 to 1."""
        frames = _around(place, clip.frames, CROP_FRAMES)
        return Excerpt(clip, frames, _around(place, len(clip.tokens), _CROP_TOKENS))

    def _stacked(self, rows: Sequence[NDArray[Any]]) -> Tensor:
        # Through NumPy, whose slices and small copies cost a fraction of torch's.
        length = length_for(self._device, max(map(len, rows)))
        batch = np.zeros((len(rows), length, *rows[0].shape[1:]), rows[0].dtype)
        for target, row in zip(batch, rows, strict=True):
            target[: len(row)] = row
        return torch.from_numpy(batch)

    def _row(self, excerpt: Excerpt) -> _Arrays:
        of_frames, of_tokens = self._examples(excerpt.clip)
        frames, tokens = (slice(span.start, span.stop) for span in (excerpt.frames, excerpt.tokens))
        row = {name: values[frames] for name, values in of_frames.items()}
        return row | {name: values[tokens] for name, values in of_tokens.items()}

    def _whole_example(self, clip: Clip) -> tuple[_Arrays, _Arrays]:
        study, habits = self._lessons[clip], self._lessons.habits
        speaker, tokens = speaker_id(self._spec, clip), torch.from_numpy(clip.tokens).long()
        pitch = (study.hertz / habits.usual_hz[speaker]).log2() / habits.pitch_spread[speaker]
        melody = smoothed(pitch[None], torch.ones_like(pitch)[None], _MELODY_FRAMES)[0]
        owners, token_mask = torch.repeat_interleave(study.durations), torch.ones(len(tokens), 1)
        sums = torch.zeros(len(tokens), 2)
        sums.index_add_(0, owners, torch.stack([melody, study.voiced], 1))
        means, wanted = sums / study.durations[:, None], study.durations.float()
        for end in _ENDS:
            wanted[end].clamp_(max=_MOST_FRAMES_AT_AN_END)
        of_frames = {
            "frames": study.frames,
            "frame_tokens": tokens[owners],
            "pitch": pitch,
            "moves": pitch - melody,
            "voiced": study.voiced,
            "envelopes": (study.cepstra - habits.usual_envelope[speaker]) / habits.envelope_spread,
            "frame_mask": torch.ones(clip.frames, 1),
        }
        lengths = evened(study.base_lengths[None], token_mask.T, habits.usual_length)[0]
        of_tokens = {
            "text": describe_tokens(study.text[None], lengths[None], token_mask[None])[0],
            "tokens": tokens,
            "base_lengths": lengths,
            "stretch": (wanted / (lengths + ROUNDING)).log(),
            "melody": means[:, 0],
            "voiced_share": means[:, 1],
            "token_mask": token_mask,
        }
        return _as_arrays(of_frames), _as_arrays(of_tokens)


class Crops:
    """An epoch has as many crops of each clip as would cover it, at random places."""

    def __init__(self, clips: Sequence[Clip], size: int, collate: Collator, seed: int) -> None:
        self._clips, self._size, self._collate, self._seed = clips, size, collate, seed
        counts = [math.ceil(clip.frames / CROP_FRAMES) for clip in clips]
        self._owners = np.repeat(np.arange(len(clips)), counts)

    def __len__(self) -> int:
        return math.ceil(len(self._owners) / self._size)

    def largest(self) -> Batch:
        wordiest = self._collate.crop(max(self._clips, key=lambda clip: len(clip.tokens)), 0)
        return self._collate([wordiest] * min(self._size, len(self._owners)))

    def batches(self, portion: Portion) -> Iterator[Batch]:
        generator = np.random.default_rng([self._seed, portion.epoch, portion.order])
        owners, places = generator.permutation(self._owners), generator.random(len(self._owners))

        def excerpts(index: int) -> list[Excerpt]:
            span = slice(index * self._size, (index + 1) * self._size)
            chosen = zip(owners[span], places[span], strict=True)
            return [self._collate.crop(self._clips[at], to) for at, to in chosen]

        return self._collate.each(map(excerpts, range(portion.start, len(self), portion.stride)))


def _as_arrays(tensors: dict[str, Tensor]) -> _Arrays:
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}


def _around(place: float, length: int, size: int) -> range:
    """A crop that reaches past an end is moved in, or a clip's ends would seldom be heard."""
    size = min(size, length)
    start = min(max(int(place * length) - size // 2, 0), length - size)
    return range(start, start + size)
