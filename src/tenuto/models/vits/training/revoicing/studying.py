"""Measuring each clip once: its pitch, envelope and alignment, and the base's view of its text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tenuto.audio.contour import PitchTracker
from tenuto.audio.envelope import cepstral_analysis, log_envelope
from tenuto.audio.sound_maps import SoundMap, coarse_cepstra, standardised
from tenuto.audio.spectrogram import Spectrogram
from tenuto.data.corpus import Clip
from tenuto.engine.runtime import randomness
from tenuto.models.clips import spread_over
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.networks.revoicer import ROUNDING, describe_frames
from tenuto.models.vits.networks.source_filter import CEPSTRA, transform_size
from tenuto.models.vits.spec import Sampling
from tenuto.models.vits.training.extension import speaker_id
from tenuto.models.vits.training.revoicing.aligning import Aligner, Take

# Every clip is brought to this RMS over its louder half, so that no take's gain is learned.
_LEVEL = 0.055
_FRAMES_FOR_PITCH, _FRAMES_TO_FIT_ALIGNMENT, _FRAMES_OF_THE_BASE = 5000, 20_000, 1200
_MOST_TOKENS_OF_THE_BASE = 160
_STEADY = Sampling(noise=0.4, duration_noise=0.5)


@dataclass(frozen=True)
class Study:
    """`frames` [frames, channels] and `text` [tokens, channels] are the networks' inputs.

    `hertz` (unbroken) and `voiced` are [frames], and `cepstra` is [frames, CEPSTRA]. `durations`
    and `base_lengths` are [tokens].
    """

    frames: Tensor
    hertz: Tensor
    voiced: Tensor
    cepstra: Tensor
    text: Tensor
    durations: Tensor
    base_lengths: Tensor


@torch.no_grad()
def hear_the_base(base: Vits, texts: Sequence[Sequence[int]]) -> SoundMap:
    """How its tokens sound, from a quarter of a minute of its speech."""
    priors, sounds, speaker = [], [], base.spec.default_speaker
    for index, text in enumerate(texts):
        tokens = torch.tensor([text[:_MOST_TOKENS_OF_THE_BASE]], device=base.device)
        with randomness.isolated(base.device, index):
            spoken = base.speak(tokens[0].tolist(), speaker, _STEADY, _FRAMES_OF_THE_BASE)
        sounds.append(coarse_cepstra(base.spectrogram(spoken.waveform)[0].cpu()))
        mean = base.text_encoder(tokens, torch.ones_like(tokens)[:, None].float()).mean[0].T
        priors.append(mean.repeat_interleave(spoken.durations[0], 0)[: len(sounds[-1])].cpu())
        if sum(map(len, sounds)) >= _FRAMES_OF_THE_BASE:
            break
    sound = torch.cat(sounds)
    return SoundMap.fit(torch.cat(priors), standardised(sound, sound), shrinkage=0.1)


class Student:
    """Studies the clips of one speaker. Only the model's frozen parts are used."""

    def __init__(self, model: Vits, clips: Sequence[Clip]) -> None:
        self._model, self._clips, self._audio = model, clips, model.spec.audio
        self._spectrogram = Spectrogram(self._audio)
        self._size = transform_size(self._audio)
        self._to_cepstra = cepstral_analysis(CEPSTRA, self._audio.sample_rate, self._size)
        front_end = model.spec.front_end
        marks = [ids for symbol, ids in front_end.symbols.items() if not _is_a_sound(symbol)]
        self._pauses = torch.tensor([at for ids in marks for at in ids], dtype=torch.long)
        ids = torch.tensor([speaker_id(model.spec, clips[0])], device=model.device)
        self._speaker = model.speaker_vectors(ids)

    @torch.no_grad()
    def studies(self, of_the_base: SoundMap) -> Iterator[Study]:
        """In the clips' order."""
        heard = spread_over(self._clips, _FRAMES_FOR_PITCH)
        rate, hop = self._audio.sample_rate, self._audio.hop_size
        tracker = PitchTracker(map(self._samples, heard), rate, hop)
        known = {c: self._read(c) for c in spread_over(self._clips, _FRAMES_TO_FIT_ALIGNMENT)}
        aligner = Aligner([take for take, _, _ in known.values()], of_the_base)
        for clip in self._clips:
            take, text, drawn = known.pop(clip) if clip in known else self._read(clip)
            durations, samples = aligner.durations(take), self._samples(clip)
            contour = tracker.track(samples)
            hertz = tracker.unbroken(contour)
            cepstra = log_envelope(samples, hertz, rate, hop, self._size) @ self._to_cepstra
            frames = self._frames(take, durations)
            yield Study(frames, hertz, (contour > 0).float(), cepstra, text, durations, drawn)

    def _samples(self, clip: Clip) -> Tensor:
        hop = self._audio.hop_size
        samples = torch.from_numpy(clip.audio.read()[: clip.frames * hop])
        power = samples.view(-1, hop).square().mean(1)
        return samples * (_LEVEL / math.sqrt(power[power >= power.median()].mean() + 1e-12))

    def _read(self, clip: Clip) -> tuple[Take, Tensor, Tensor]:
        """Also the encoded text, and lengths drawn as they will be in speech."""
        model, tokens = self._model, torch.from_numpy(clip.tokens).long()
        mask = torch.ones(1, 1, len(tokens), device=model.device)
        text = model.revoicer.read(model.text_encoder, tokens[None].to(model.device), mask)
        noises = torch.tensor([0, model.spec.sampling.duration_noise], device=model.device)
        with randomness.isolated(model.device, clip.frames):
            twice = text.hidden.expand(2, -1, -1), mask.expand(2, -1, -1)
            steady, drawn = model.token_lengths(*twice, self._speaker, noises[:, None, None]).cpu()
        may_pause = torch.isin(tokens, self._pauses)
        may_pause[:2] = may_pause[-2:] = True
        sound = coarse_cepstra(self._spectrogram(self._samples(clip)[None])[0])
        take = Take(sound, tokens, text.mean[0].T.cpu(), steady + ROUNDING, may_pause)
        return take, text.hidden[0].T.cpu(), drawn

    def _frames(self, take: Take, durations: Tensor) -> Tensor:
        prior = take.priors.repeat_interleave(durations, 0).T[None].to(self._model.device)
        latent = self._model.flow.inverse(prior, torch.ones_like(prior[:, :1]), self._speaker)
        return describe_frames(latent.cpu(), prior.cpu(), durations[None])[0]


def _is_a_sound(symbol: str) -> bool:
    return not (symbol.isspace() or symbol in ',.;:!?…—–()"“”«»¡¿')
