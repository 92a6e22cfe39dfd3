"""The studied clips, kept under `TENUTO_CACHE` so that a second run begins at once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from tenuto.audio.sound_maps import SoundMap
from tenuto.caching import digest, is_stored
from tenuto.data.corpus import Clip
from tenuto.files import cache_folder
from tenuto.models.clips import spread_over
from tenuto.models.vits.convert.assembly import base_of
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.revoicer import ROUNDING
from tenuto.models.vits.training.extension import speaker_id
from tenuto.models.vits.training.revoicing.studying import Student, Study, hear_the_base
from tenuto.terminal import progress_bar
from tenuto.text.sentences import stock_sentences
from tenuto.weights.stored import remembered_tensors, store_tensors

logger = logging.getLogger(__name__)

# Raise this when a change makes old entries wrong.
_VERSION = 3
_FRAMES_FOR_HABITS = 60_000
_LEAST_PITCH_SPREAD = 0.01


@dataclass(frozen=True)
class Habits:
    """What `Revoicer` keeps of the base and of each speaker, under the same names."""

    usual_length: Tensor
    usual_hz: Tensor
    pitch_spread: Tensor
    usual_envelope: Tensor
    envelope_spread: Tensor


class Lessons:
    """Studies all `clips` at its first use. `base` is a digest of the base's weights."""

    def __init__(self, model: Vits, clips: Sequence[Clip], base: str) -> None:
        self._model, self._base = model, base
        self._by_speaker: dict[int, list[Clip]] = defaultdict(list)
        for clip in dict.fromkeys(clips):
            self._by_speaker[speaker_id(model.spec, clip)].append(clip)

    def __getitem__(self, clip: Clip) -> Study:
        return Study(**load_file(self._paths[clip]))

    @cached_property
    def habits(self) -> Habits:
        lengths, hertz, spreads, means, offsets = [], [], [], [], []
        revoicer = self._model.revoicer
        for row in range(len(revoicer.usual_hz)):
            if not (clips := self._by_speaker.get(row)):
                # The speaker has left the data since the run began.
                hertz.append(revoicer.usual_hz[row].cpu())
                spreads.append(revoicer.pitch_spread[row].cpu())
                means.append(revoicer.usual_envelope[row].cpu())
                continue
            share = _FRAMES_FOR_HABITS / len(self._by_speaker)
            studies = [self[clip] for clip in spread_over(clips, share)]
            pitch, voiced, cepstra = (
                torch.cat([getattr(study, name) for study in studies])
                for name in ("hertz", "voiced", "cepstra")
            )
            pitch = pitch[voiced > 0] if voiced.any() else pitch
            lengths += [study.base_lengths for study in studies]
            hertz.append(pitch.median())
            spreads.append(pitch.log2().std(correction=0).clamp(min=_LEAST_PITCH_SPREAD))
            means.append(cepstra.mean(0))
            offsets.append(cepstra - means[-1])
        spread = torch.cat(offsets).std(0, correction=0).clamp(min=1e-4)
        length = torch.cat(lengths).mean(0, keepdim=True) + ROUNDING
        return Habits(length, torch.stack(hertz), torch.stack(spreads), torch.stack(means), spread)

    @cached_property
    def _paths(self) -> dict[Clip, Path]:
        spec, missing = self._model.spec, []
        paths: dict[Clip, Path] = {}
        rules = spec.model_dump(mode="json", include={"audio", "front_end", "sampling"})
        for clips in self._by_speaker.values():
            # A speaker's clips are aligned together, so each study depends on all of them.
            heard = [(clip.audio.path.stem, clip.tokens.tolist()) for clip in clips]
            key = digest(_VERSION, self._base, rules, clips[0].speaker, heard)
            folder = cache_folder(f"studies/{key}")
            paths |= {clip: folder / f"{index}.safetensors" for index, clip in enumerate(clips)}
            if not all(is_stored(paths[clip]) for clip in clips):
                missing.append(clips)
        if missing:
            self._study(missing, paths)
        return paths

    def _study(self, speakers: Sequence[Sequence[Clip]], paths: dict[Clip, Path]) -> None:
        of_the_base = self._sound_map(speakers[0])
        logger.info("Measuring the pitch, timbre and rhythm of each clip")
        with progress_bar("Measuring", sum(map(len, speakers))) as advance:
            for clips in speakers:
                studies = Student(self._model, clips).studies(of_the_base)
                for clip, study in zip(clips, studies, strict=True):
                    store_tensors(paths[clip], vars(study) | {"frames": study.frames.half()})
                    advance(1)

    def _sound_map(self, clips: Sequence[Clip]) -> SoundMap:
        front_end = self._model.spec.front_end
        stock = map(front_end.utterance, stock_sentences()[:20])
        texts = [front_end.encode(symbols) for symbols in stock if not front_end.unknown(symbols)]
        texts = texts or [clip.tokens.tolist() for clip in clips[:20]]
        path = cache_folder("bases") / f"{digest(_VERSION, self._base, texts)}.safetensors"

        def hear() -> dict[str, Tensor]:
            logger.info("Hearing how the base speaks")
            return vars(hear_the_base(base_of(self._model).to(self._model.device), texts))

        return SoundMap(**remembered_tensors(path, hear))
