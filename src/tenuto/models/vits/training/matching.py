"""Measuring a voice against the recordings, to give it the speaker's pitch and pace."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import soxr
import torch

from tenuto.audio.files import Samples
from tenuto.data.corpus import Clip
from tenuto.engine.runtime import randomness
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.prosody import pitch_of, speaking_frames
from tenuto.models.clips import spread_over
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training.extension import speaker_id
from tenuto.nn.sequences import length_mask

logger = logging.getLogger(__name__)

_FRAMES_FOR_PITCH, _FRAMES_FOR_PACE = 1500, 5000
_RECORDED_FRAMES_FOR_PITCH = 8000
# Beyond these, the recordings are more likely mislabelled than so fast or so slow.
_STRETCHES = 2 ** torch.linspace(-1, 1, 201)


def _resampled(model: Vits, samples: Samples) -> Samples:
    finite = np.nan_to_num(samples, posinf=0, neginf=0)
    resampled: Samples = soxr.resample(finite, model.spec.audio.sample_rate, SAMPLE_RATE)
    return resampled


def _spoken(model: Vits, clips: Sequence[Clip]) -> Iterator[Samples]:
    for index, clip in enumerate(clips):
        with randomness.isolated(model.device, index):
            tokens, speaker = clip.tokens.tolist(), speaker_id(model.spec, clip)
            waveform = model.speak(tokens, speaker, model.spec.sampling, 4 * clip.frames).waveform
        yield _resampled(model, waveform[0].cpu().numpy())


def recorded_pitch(model: Vits, clips: Sequence[Clip]) -> float | None:
    """The median in hertz, or None if the clips are all but unvoiced."""
    heard = spread_over(clips, _RECORDED_FRAMES_FOR_PITCH)
    return pitch_of([_resampled(model, clip.audio.read()) for clip in heard]).median_hz


def spoken_pitch(model: Vits, clips: Sequence[Clip]) -> float | None:
    """The same for the model, as it speaks the clips' texts."""
    return pitch_of(list(_spoken(model, spread_over(clips, _FRAMES_FOR_PITCH)))).median_hz


@torch.no_grad()
def stretch_to_the_speakers_pace(model: Vits, clips: Sequence[Clip]) -> float:
    """The factor on durations at which the clips' texts take as long as the clips, pauses aside.

    This needs no alignment. Those of a short run are too rough to learn durations from.
    """
    chosen = spread_over(clips, _FRAMES_FOR_PACE)
    recorded, spoken = (
        sum(int(speaking_frames(samples).sum()) for samples in speech)
        for speech in (
            (_resampled(model, clip.audio.read()) for clip in chosen),
            _spoken(model, chosen),
        )
    )
    if not recorded or not spoken:
        logger.warning("The voice or the recordings are silent, so the base's pace is kept.")
        return 1.0
    # Each length is rounded up to whole frames, so their sum does not follow the stretch.
    lengths = torch.cat([_lengths(model, clip) for clip in chosen])
    totals = (lengths * _STRETCHES[:, None]).ceil().sum(1)
    best = int((totals - lengths.ceil().sum() * recorded / spoken).abs().argmin())
    logger.info("The speaker takes %.2f times as long as the base", recorded / spoken)
    if best in (0, len(_STRETCHES) - 1):
        logger.warning(
            "The base cannot be stretched so far, and gets only part of that. "
            "Check that the clips say their texts."
        )
    return float(_STRETCHES[best])


def _lengths(model: Vits, clip: Clip) -> torch.Tensor:
    device, sampling = model.device, model.spec.sampling
    tokens = torch.tensor([clip.tokens.tolist()], device=device)
    token_mask = length_mask(torch.tensor([tokens.shape[1]], device=device), tokens.shape[1])
    speaker = model.speaker_vectors(torch.tensor([speaker_id(model.spec, clip)], device=device))
    with randomness.isolated(device, clip.frames):
        hidden = model.text_encoder(tokens, token_mask).hidden
        lengths = model.token_lengths(hidden, token_mask, speaker, sampling.duration_noise)
    return lengths[0].cpu() * sampling.length_scale
