"""The batches of each stage.

Each clip's crops are drawn from the seed, the epoch and the clip alone, so they do not depend on
its batch, its rank or a resume.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tenuto.data.cache import cached_audio
from tenuto.data.corpus import Clip
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Portion
from tenuto.engine.runtime.hardware import choose_device
from tenuto.engine.runtime.tensors import pinned_for
from tenuto.models.clips import Origin, by_speaker, speaker_of
from tenuto.models.xtts.networks.decoder import FRAMES_PER_LATENT
from tenuto.models.xtts.networks.dvae import code_count
from tenuto.models.xtts.networks.gpt import Gpt
from tenuto.models.xtts.spec import HOP_SIZE, INPUT_RATE, OUTPUT_RATE, SAMPLES_PER_CODE
from tenuto.models.xtts.training.caches import Caches, ClipCache, NotCachedError
from tenuto.models.xtts.training.settings import Prompts, XttsSettings

IGNORED = -1
# The published model learned to say stop this many times.
_STOPS = 4
# 128 frames, which make 32 codes.
_DVAE_SAMPLES = 127 * HOP_SIZE

Draws = Sequence[np.random.Generator]


@dataclass(frozen=True)
class Batch:
    tensors: Any
    origin: Origin


@dataclass(frozen=True)
class GptInputs:
    """`prompt_audio`: [batch, samples]. `tokens`, `token_counts` and `codes` are as the GPT takes
    them. Each row of targets is one longer than its inputs, and IGNORED where it has no say.
    """

    prompt_audio: Tensor
    tokens: Tensor
    token_counts: Tensor
    text_targets: Tensor
    codes: Tensor
    code_targets: Tensor


@dataclass(frozen=True)
class DecoderInputs:
    """`latents`: [batch, codes, width], padded with each clip's last. `vectors`: [batch, speaker
    size]. `waveform` [batch, samples] is the crop that begins at frame `starts` [batch].
    """

    latents: Tensor
    vectors: Tensor
    starts: Tensor
    waveform: Tensor


def _padded(rows: Sequence[NDArray[Any]], fill: float = 0, length: int | None = None) -> Tensor:
    # Through NumPy: torch would start a team of threads beside the step's own.
    batch = np.full((len(rows), length or max(map(len, rows))), fill, rows[0].dtype)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(batch)


def at_output_rate(clip: Clip) -> NDArray[np.float32]:
    """[samples], from the clip's own file, which may hold more treble than the input rate."""
    return cached_audio(clip.audio.source, OUTPUT_RATE, clip.audio.samples / INPUT_RATE + 1).read()


class Feed(ABC):
    """Batches are loaded ahead. What they need from `caches` is computed at its first use."""

    # Clips that are cropped to one length need not be grouped by length.
    _LENGTH_NOISE = 100.0

    def __init__(
        self, clips: Sequence[Clip], settings: XttsSettings, caches: Sequence[ClipCache]
    ) -> None:
        self._clips, self._settings, self._caches = clips, settings, caches
        self._numbers = {clip: number for number, clip in enumerate(clips)}
        self._device = choose_device(settings.device)

    @abstractmethod
    def _load(
        self, clips: Sequence[Clip], draws: Draws, may_compute: bool
    ) -> tuple[Any, dict[str, float]]:
        """The batch's tensors and counts."""

    def collate(self, clips: Sequence[Clip], portion: Portion, may_compute: bool = True) -> Batch:
        seed = [self._settings.seed, portion.epoch, portion.order]
        draws = [np.random.default_rng([*seed, self._numbers[clip] + 1]) for clip in clips]
        tensors, counts = self._load(clips, draws, may_compute)

        def again(rows: Sequence[int]) -> Batch:
            return self.collate([clips[row] for row in rows], portion)

        return Batch(pinned_for(tensors, self._device), Origin(clips, again, **counts))

    def _collate_ahead(self, portion: Portion, clips: list[Clip]) -> Batch | Origin:
        try:
            return self.collate(clips, portion, may_compute=False)
        except NotCachedError:
            return Origin(clips)

    def _loader(self, portion: Portion) -> ClipBatches[Batch | Origin]:
        return ClipBatches(
            self._clips,
            self._settings.batch_size,
            partial(self._collate_ahead, portion),
            seed=self._settings.seed,
            length_noise=self._LENGTH_NOISE,
        )

    def __len__(self) -> int:
        return len(self._loader(Portion()))

    def batches(self, portion: Portion) -> Iterator[Batch]:
        self._follow_weights()
        for loaded in self._loader(portion).batches(portion):
            yield loaded if isinstance(loaded, Batch) else self.collate(loaded.clips, portion)

    def largest(self) -> Batch:
        self._follow_weights()
        loaded = self._loader(Portion()).largest()
        return loaded if isinstance(loaded, Batch) else self.collate(loaded.clips, Portion())

    def _follow_weights(self) -> None:
        for cache in self._caches:
            cache.follow_weights()


class DvaeFeed(Feed):
    """Its tensor is a crop of each clip, [batch, samples]. Silence follows a short clip."""

    def __init__(self, clips: Sequence[Clip], settings: XttsSettings) -> None:
        super().__init__(clips, settings, [])

    def _load(
        self, clips: Sequence[Clip], draws: Draws, may_compute: bool
    ) -> tuple[Tensor, dict[str, float]]:
        crops = []
        for clip, draw in zip(clips, draws, strict=True):
            start = draw.integers(max(clip.audio.samples - _DVAE_SAMPLES, 0) + 1)
            crops.append(clip.audio.read()[start : start + _DVAE_SAMPLES])
        seconds = sum(map(len, crops)) / INPUT_RATE
        return _padded(crops, length=_DVAE_SAMPLES), {"audio_seconds": seconds}


def prompt_span(samples: int, prompts: Prompts, draw: np.random.Generator) -> slice:
    """The samples of a clip that become a prompt: half of it, if it is shorter than was drawn."""
    length = int(draw.uniform(prompts.shortest_seconds, prompts.longest_seconds) * INPUT_RATE)
    length = length if length <= samples else samples // 2
    start = int(draw.integers(samples - length + 1))
    return slice(start, start + length)


def gpt_inputs(
    gpt: Gpt,
    prompt_audio: Tensor,
    tokens: Sequence[NDArray[Any]],
    codes: Sequence[NDArray[Any]],
    heard: Sequence[slice | None],
) -> GptInputs:
    """`heard` has the samples of each clip that its prompt gives away. Their codes do not count."""
    text = [np.append(row.astype(np.int64), gpt.stop_token) for row in tokens]
    audio = [np.append(row, [gpt.stop_code] * _STOPS) for row in codes]
    targets = [row.copy() for row in audio]
    for row, span in zip(targets, heard, strict=True):
        if span:
            row[span.start // SAMPLES_PER_CODE : code_count(span.stop)] = IGNORED
    return GptInputs(
        prompt_audio,
        _padded([row[:-1] for row in text], gpt.stop_token),
        torch.tensor([len(row) for row in tokens]),
        _padded(text, IGNORED),
        _padded([row[:-1] for row in audio], gpt.stop_code),
        _padded(targets, IGNORED),
    )


class GptFeed(Feed):
    _LENGTH_NOISE = 0.15

    def __init__(
        self, clips: Sequence[Clip], settings: XttsSettings, caches: Caches, gpt: Gpt
    ) -> None:
        super().__init__(clips, settings, [caches.codes])
        self._codes, self._gpt = caches.codes, gpt
        self._by_speaker = by_speaker(clips)

    def _prompt_clip(self, clip: Clip, draw: np.random.Generator) -> Clip:
        alike = self._by_speaker[speaker_of(clip)]
        if draw.random() >= self._settings.prompts.other_clips or len(alike) == 1:
            return clip
        drawn = alike[draw.integers(len(alike) - 1)]
        return alike[-1] if drawn is clip else drawn

    def _load(
        self, clips: Sequence[Clip], draws: Draws, may_compute: bool
    ) -> tuple[GptInputs, dict[str, float]]:
        codes = [self._codes.get(clip, may_compute) for clip in clips]
        prompts, cuts, heard = self._settings.prompts, [], []
        for clip, draw in zip(clips, draws, strict=True):
            source = self._prompt_clip(clip, draw).audio
            span = prompt_span(source.samples, prompts, draw)
            cuts.append(source.read()[span])
            heard.append(span if source.path == clip.audio.path else None)
        # Followed by silence up to one length, as when the published model was trained.
        audio = _padded(cuts, length=int(prompts.longest_seconds * INPUT_RATE))
        inputs = gpt_inputs(self._gpt, audio, [clip.tokens for clip in clips], codes, heard)
        return inputs, {
            "tokens": sum(len(clip.tokens) + 1 for clip in clips),
            "codes": int(np.count_nonzero(inputs.code_targets.numpy() != IGNORED)),
            "audio_seconds": sum(clip.audio.samples for clip in clips) / INPUT_RATE,
        }


class DecoderFeed(Feed):
    def __init__(self, clips: Sequence[Clip], settings: XttsSettings, caches: Caches) -> None:
        super().__init__(clips, settings, [caches.codes, caches.vectors, caches.latents])
        self._vectors, self._latents = caches.vectors, caches.latents

    def _load(
        self, clips: Sequence[Clip], draws: Draws, may_compute: bool
    ) -> tuple[DecoderInputs, dict[str, float]]:
        latents = [self._latents.get(clip, may_compute) for clip in clips]
        vectors = [self._vectors.get(clip, may_compute) for clip in clips]
        size, starts, crops = self._settings.segment_frames, [], []
        for clip, own, draw in zip(clips, latents, draws, strict=True):
            waveform = at_output_rate(clip)
            frames = min(len(waveform) // HOP_SIZE, int(len(own) * FRAMES_PER_LATENT))
            starts.append(int(draw.integers(frames - size + 1)))
            crops.append(waveform[starts[-1] * HOP_SIZE :][: size * HOP_SIZE])
        longest = max(map(len, latents))
        even = [np.pad(own, ((0, longest - len(own)), (0, 0)), mode="edge") for own in latents]
        inputs = DecoderInputs(
            torch.from_numpy(np.stack(even)), _padded(vectors), torch.tensor(starts), _padded(crops)
        )
        return inputs, {"audio_seconds": sum(map(len, crops)) / OUTPUT_RATE}
