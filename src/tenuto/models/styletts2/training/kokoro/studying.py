"""Measuring each clip once: what StyleTTS 2's aligner and pitch extractor would give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tenuto.audio.contour import PitchTracker
from tenuto.audio.sound_maps import SoundMap
from tenuto.data.corpus import Clip
from tenuto.models.clips import spread_over
from tenuto.models.styletts2.networks.features import LogMel, energy_of
from tenuto.models.styletts2.training.kokoro import recordings, warping
from tenuto.models.styletts2.training.kokoro.sketching import Reading, Sketch, Sketcher

# Two minutes.
_FRAMES_TO_FIT_THE_MAP = 4800


@dataclass(frozen=True)
class Study:
    """`for_prosody` and `for_sound` are a `Reading`'s, and `durations` is [tokens].

    The rest, but for `gain`, are [mel frames]. `clean_energy` has Kokoro's own silence in place of
    the room's noise.
    """

    for_prosody: Tensor
    for_sound: Tensor
    durations: Tensor
    pitch: Tensor
    voiced: Tensor
    energy: Tensor
    clean_energy: Tensor
    gain: Tensor


@dataclass
class _Take:
    """A clip, with the best `durations` so far."""

    samples: Tensor
    gain: float
    energy: Tensor
    cepstra: Tensor
    reading: Reading
    encoded: Tensor
    style: Tensor
    durations: Tensor


class Student:
    """Studies the clips of one speaker, as the `pack` that the run starts from would say them."""

    def __init__(self, sketcher: Sketcher, pack: Tensor, tracker: PitchTracker) -> None:
        self._sketcher, self._pack, self._tracker = sketcher, pack, tracker
        self._mel = LogMel.for_networks()

    def studies(self, clips: Sequence[Clip], of_the_stock: SoundMap) -> Iterator[Study]:
        """In the clips' order. Some are aligned first, to learn how this speaker sounds."""
        known = {clip: self._take(clip) for clip in spread_over(clips, _FRAMES_TO_FIT_THE_MAP)}
        like = torch.cat([take.cepstra for take in known.values()])
        hidden = [self._realign(take, of_the_stock, like).hidden for take in known.values()]
        sounds = [warping.sound_of(take.cepstra, like) for take in known.values()]
        sound_map = warping.map_between(hidden, sounds)
        for clip in clips:
            if (take := known.pop(clip, None)) is None:
                self._realign(take := self._take(clip), sound_map, like)
            yield self._study(take, self._realign(take, sound_map, like))

    def _take(self, clip: Clip) -> _Take:
        samples = recordings.framed(clip)
        gain = recordings.gain_for(samples, self._mel)
        mel = self._mel(gain * samples[None])[..., :-1]
        reading = self._sketcher.read(clip.tokens.tolist())
        encoded, style = self._sketcher.encode(reading, self._pack)
        ends, frames = self._sketcher.lengths(encoded).clamp(min=1).cumsum(0), mel.shape[2] // 2
        durations = warping.durations_between(ends * frames / ends[-1], frames)
        measured = energy_of(mel)[0], warping.cepstra_of(mel[0])
        return _Take(samples, gain, *measured, reading, encoded, style, durations)

    def _realign(self, take: _Take, sound_map: SoundMap, like: Tensor) -> Sketch:
        """Improves the take's durations. Returns Kokoro's sketch, warped onto the recording."""
        sketch = self._sketcher.sketch(take.reading, take.encoded, take.style, take.durations)
        is_quiet = take.energy < recordings.QUIET - 1
        sound = warping.sound_of(take.cepstra, like)
        path = warping.path_through(sound_map, sketch.hidden, sound, is_quiet)
        take.durations = warping.carried_over(take.durations, path)
        return Sketch(sketch.hidden[path], sketch.pitch[path], sketch.energy[path])

    def _study(self, take: _Take, sketch: Sketch) -> Study:
        hertz, energy = self._tracker.track(take.samples), recordings.smoothed(take.energy)
        return Study(
            take.reading.for_prosody.half(),
            take.reading.for_sound.half(),
            take.durations,
            recordings.as_kokoro_has_it(self._tracker, hertz, sketch.pitch, take.energy),
            hertz > 0,
            energy,
            torch.where(energy < recordings.QUIET, energy.minimum(sketch.energy), energy),
            torch.tensor(take.gain),
        )
