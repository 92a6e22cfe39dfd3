"""The method's losses. None needs a waveform, which makes a step cheap."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.engine import Loss
from tenuto.models.vits.networks.revoicer import Predictors
from tenuto.models.vits.training.revoicing.batches import Batch

METRICS = ("envelope", "voicing", "pitch", "melody", "duration")

# The most noise on the inputs, which keeps minutes of speech from being learned by heart.
_FRAME_NOISE, _TEXT_NOISE = 1.0, 1.0
# A network averages noise away over a few frames, but not a drift that lasts for a sound.
_DRIFT, _DRIFT_FRAMES = 1.0, 9
# Between whitening the cepstra (0) and weighing them by their variance (2).
_EMPHASIS = 1.4
# An unvoiced stretch has only the line that was drawn across it.
_WEIGHT_OF_UNVOICED = 0.2


def losses(predictors: Predictors, batch: Batch) -> dict[str, Loss]:
    frames, text = batch.frames, batch.text
    if predictors.training:
        frames = _noisy(frames, _FRAME_NOISE) + _DRIFT * _drift(frames)
        text = _noisy(text, _TEXT_NOISE * text.std())
    identity = predictors.identify(batch.frame_tokens, batch.speaker_ids)
    voicing, moves = predictors.excite(frames, identity, batch.frame_mask)
    envelopes = predictors.shape(frames, identity, batch.pitch, batch.voiced, batch.frame_mask)
    identity = predictors.identify(batch.tokens, batch.speaker_ids)
    stretch, melody = predictors.phrase(text, identity, batch.token_mask)

    weights = batch.envelope_spread**_EMPHASIS
    # The level varies the most by far, and says the least of a voice.
    weights = torch.cat([weights[:1] / 4, weights[1:]])
    of_frames = {
        "envelope": ((envelopes - batch.envelopes).square() * weights).sum(2) / weights.sum(),
        "voicing": F.binary_cross_entropy_with_logits(voicing, batch.voiced, reduction="none"),
        "pitch": (moves - batch.moves).abs() * (batch.voiced + _WEIGHT_OF_UNVOICED),
    }
    of_tokens = {
        "melody": _robust(melody, batch.melody) * (batch.voiced_share + _WEIGHT_OF_UNVOICED),
        "duration": _robust(stretch, batch.stretch),
    }
    return {
        name: Loss((error * mask[..., 0]).sum() / mask.sum(), per=per)
        for per, mask, errors in (
            ("frames", batch.frame_mask, of_frames),
            ("tokens", batch.token_mask, of_tokens),
        )
        for name, error in errors.items()
    }


def _noisy(inputs: Tensor, most: Tensor | float) -> Tensor:
    # One draw serves every row, since drawing costs a CPU as much as a layer.
    return inputs + torch.randn_like(inputs[:1]) * torch.rand_like(inputs[:, :1, :1]) * most


def _drift(frames: Tensor) -> Tensor:
    knots = torch.randn_like(frames[:, ::_DRIFT_FRAMES]).transpose(1, 2)
    lines: Tensor = F.interpolate(knots, frames.shape[1], mode="linear")
    return lines.transpose(1, 2)


def _robust(predicted: Tensor, wanted: Tensor) -> Tensor:
    """A pause for breath or a creak is far off, and cannot be told from the text."""
    return F.smooth_l1_loss(predicted, wanted, reduction="none", beta=0.5)
