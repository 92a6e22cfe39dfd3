"""The studied clips as batches. They are kept under `TENUTO_CACHE`, so a resume begins at once."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tenuto.caching import digest, is_stored
from tenuto.data.corpus import Clip
from tenuto.engine.runtime.tensors import pinned_for
from tenuto.files import cache_folder
from tenuto.models.clips import Origin, by_speaker, speaker_of
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, SAMPLE_RATE
from tenuto.models.styletts2.training.batch import CPU, ClipBatch
from tenuto.models.styletts2.training.kokoro.recordings import framed
from tenuto.models.styletts2.training.kokoro.studying import Study
from tenuto.terminal import progress_bar
from tenuto.weights.stored import digest_of, store_tensors

logger = logging.getLogger(__name__)

# Raise this when a change makes old entries wrong.
_VERSION = 1


@dataclass(frozen=True)
class StudiedBatch(ClipBatch):
    """`speakers`: [batch]. The rest are the clips' `Study`, padded, with the batch first."""

    speakers: Tensor
    for_prosody: Tensor
    for_sound: Tensor
    durations: Tensor
    pitch: Tensor
    voiced: Tensor
    energy: Tensor
    clean_energy: Tensor


class Lessons:
    """Where the studies of `clips` lie, for the weights of digest `base`.

    `packs` has the one that each speaker started from, in the order of the model's speakers.
    """

    def __init__(self, clips: Sequence[Clip], base: str, packs: Mapping[str, Tensor]) -> None:
        self._clips_of, self._speakers = by_speaker(dict.fromkeys(clips)), list(packs)
        self.base = base
        self._paths: dict[Clip, Path] = {}
        for speaker, own in self._clips_of.items():
            # A speaker's clips are aligned together, so each study depends on all of them.
            heard = [(clip.audio.path.stem, clip.tokens.tolist()) for clip in own]
            key = digest(_VERSION, base, digest_of({"pack": packs[speaker]}), heard)
            folder = cache_folder(f"studies/{key}")
            self._paths |= {clip: folder / f"{n}.safetensors" for n, clip in enumerate(own)}

    @property
    def missing(self) -> dict[str, list[Clip]]:
        return {
            speaker: clips
            for speaker, clips in self._clips_of.items()
            if not all(is_stored(self._paths[clip]) for clip in clips)
        }

    def complete(self, study: Callable[[str, Sequence[Clip]], Iterable[Study]]) -> None:
        """`study` gives the studies of a speaker's clips, in their order."""
        if not (missing := self.missing):
            return
        logger.info("Measuring the pitch, loudness and rhythm of each clip")
        with progress_bar("Measuring", sum(map(len, missing.values()))) as advance:
            for speaker, clips in missing.items():
                for clip, found in zip(clips, study(speaker, clips), strict=True):
                    store_tensors(self._paths[clip], vars(found))
                    advance(1)

    def collate(self, clips: Sequence[Clip], device: torch.device = CPU) -> StudiedBatch:
        """Its micro-batches are made ready for `device`, and read no file again."""
        studies = [load_file(self._paths[clip]) for clip in clips]
        for study, clip in zip(studies, clips, strict=True):
            study["waveform"] = study.pop("gain") * framed(clip)
        return self._batch_of(clips, studies, device)

    def _batch_of(
        self, clips: Sequence[Clip], studies: Sequence[Mapping[str, Tensor]], device: torch.device
    ) -> StudiedBatch:
        def again(rows: Sequence[int]) -> Any:
            chosen = self._batch_of([clips[n] for n in rows], [studies[n] for n in rows], device)
            return pinned_for(chosen, device)

        frames = tuple(len(study["waveform"]) // FRAME_SAMPLES for study in studies)
        seconds = sum(clip.audio.samples / SAMPLE_RATE for clip in clips)
        tokens = [torch.from_numpy(clip.tokens).long() for clip in clips]
        return StudiedBatch(
            frames=frames,
            frame_counts=torch.tensor(frames),
            tokens=pad_sequence(tokens, batch_first=True),
            token_counts=torch.tensor([*map(len, tokens)]),
            origin=Origin(clips, again, audio_seconds=seconds),
            speakers=torch.tensor([self._speakers.index(speaker_of(clip)) for clip in clips]),
            **{
                key: pad_sequence([s[key] for s in studies], batch_first=True) for key in studies[0]
            },
        )
