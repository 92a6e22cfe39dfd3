"""The forward passes that training and validation share."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.pitch import track_pitch
from tenuto.engine import Context
from tenuto.engine.runtime.tensors import uploaded
from tenuto.models.styletts2.architecture import FRAME_SAMPLES, MEL_HOP, SAMPLE_RATE
from tenuto.models.styletts2.networks.features import energy_of
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.shapes import padded
from tenuto.models.styletts2.training.batch import ClipBatch
from tenuto.models.styletts2.training.rough_alignment import class_levels, rough_durations
from tenuto.nn.alignment import search_alignment
from tenuto.nn.sequences import crop, length_mask


@dataclass(frozen=True)
class Window:
    """A stretch of `frames` frames in each clip, from its frame in `starts` [batch]."""

    starts: Tensor
    frames: int

    @classmethod
    def at_random(cls, lengths: Sequence[int], frames: int, device: torch.device) -> "Window":
        starts = [random.randrange(length - frames) for length in lengths]
        return cls(uploaded(starts, device), frames)

    def of(self, sequences: Tensor, per_frame: int = 1) -> Tensor:
        """[batch, channels, length] to [batch, channels, frames x per_frame]."""
        return crop(sequences, self.starts * per_frame, self.frames * per_frame)

    def of_waveform(self, waveform: Tensor) -> Tensor:
        return self.of(waveform[:, None], FRAME_SAMPLES)[:, 0]


@dataclass(frozen=True)
class Alignment:
    """The aligner's `attention` and its best monotonic `path`, both [batch, tokens, frames].

    `durations`: [batch, tokens]. `token_logits`: [batch, tokens, symbols].
    """

    attention: Tensor
    path: Tensor
    durations: Tensor
    token_logits: Tensor


@dataclass(frozen=True)
class Target:
    """What the recordings hold in `window`. `pitch` and `energy`: [batch, mel frames].

    `style_mel` is the stretch to take styles from. If it is another one, of any length, a GPU
    also gets its `style_frames` [batch], so that it may be padded.
    """

    window: Window
    waveform: Tensor
    mel: Tensor
    pitch: Tensor
    energy: Tensor
    style_mel: Tensor
    style_frames: Tensor | None


@dataclass(frozen=True)
class DecoderInputs:
    """`text`: [batch, hidden, frames]. `style`: [batch, style channels]."""

    text: Tensor
    style: Tensor


@dataclass(frozen=True)
class Prosody:
    """`read`: PL-BERT's [batch, tokens, channels]. The curves are those of the target's window."""

    read: Tensor
    duration_logits: Tensor
    pitch: Tensor
    energy: Tensor


def mel_of(model: StyleTts2, waveform: Tensor, frame_counts: Tensor) -> Tensor:
    """[batch, frames x 600] to [batch, mel bins, frames x 2], zero in the padding."""
    # A clip ends in silence, so more of it is the same as the STFT's reflection.
    mel: Tensor = model.mel(padded(waveform, FRAME_SAMPLES))[..., : waveform.shape[1] // MEL_HOP]
    return mel * length_mask(2 * frame_counts, mel.shape[2])


def align(model: StyleTts2, context: Context, mel: Tensor) -> Alignment:
    batch: ClipBatch = context.batch
    guide = None
    if model.spec.guided_aligner:
        levels = class_levels(model.spec.symbols, model.spec.architecture.symbol_rows)
        levels = uploaded(levels, mel.device)[batch.tokens]
        guide = rough_durations(mel, batch.frame_counts, levels, batch.token_counts)
    attention, token_logits = model.aligner(
        mel, batch.frame_counts, batch.tokens, batch.token_counts, guide
    )
    found = search_alignment(attention.transpose(1, 2), batch.token_counts, batch.frame_counts)
    for reason, failed in found.failures().items():
        context.flag(reason, failed)
    durations = found.unchecked_durations
    ends = durations.cumsum(dim=1)[..., None]
    frame = torch.arange(attention.shape[2], device=mel.device)
    path = ((frame < ends) & (frame >= ends - durations[..., None])).float()
    return Alignment(attention, path, durations, token_logits)


@torch.no_grad()
def target_in(
    model: StyleTts2, batch: ClipBatch, mel: Tensor, window: Window, style_window: Window
) -> Target:
    cropped = window.of(mel, 2)
    if model.spec.pitch_from == "extractor":
        pitch = model.pitch_extractor(cropped)
    else:
        # One more frame on each side, so that the window's edges hear their surroundings.
        edged = F.pad(batch.waveform, (FRAME_SAMPLES, FRAME_SAMPLES))
        wider = Window(window.starts, window.frames + 2).of_waveform(edged)
        pitch = track_pitch(wider, SAMPLE_RATE, MEL_HOP)[:, 2:-2]
    waveform = window.of_waveform(batch.waveform)
    style_mel, style_frames = cropped, None
    if style_window is not window:
        style_mel = style_window.of(mel, 2)
        if not mel.is_cpu:
            style_frames = torch.full_like(batch.frame_counts, style_mel.shape[2])
    return Target(window, waveform, cropped, pitch, energy_of(cropped), style_mel, style_frames)


def decoder_inputs(
    model: StyleTts2, batch: ClipBatch, alignment: Tensor, target: Target
) -> DecoderInputs:
    """`alignment`: [batch, tokens, frames], soft or hard."""
    text = model.text_encoder(batch.tokens, batch.token_counts) @ target.window.of(alignment)
    return DecoderInputs(text, model.style_encoder(target.style_mel, target.style_frames))


def prosodic_styles(
    model: StyleTts2, batch: ClipBatch, mel: Tensor, target: Target
) -> tuple[Tensor, Tensor]:
    """Of each whole clip, and of its target. Both [batch, style channels]."""
    encoder, counts, part = model.prosody_encoder, 2 * batch.frame_counts, target.style_mel
    if mel.is_cpu:
        return encoder(mel, counts), encoder(part)
    # One pass has more padding to work through, but half the operators.
    mels = torch.cat([mel, F.pad(part, (0, mel.shape[2] - part.shape[2]))])
    whole, own = encoder(mels, F.pad(counts, (0, len(counts)), value=part.shape[2])).chunk(2)
    return whole, own


def predict_prosody(
    model: StyleTts2, batch: ClipBatch, styles: tuple[Tensor, Tensor], path: Tensor, target: Target
) -> Prosody:
    """Of the two `prosodic_styles`, durations follow the first, and the curves the second."""
    predictor, counts = model.predictor, batch.token_counts
    read = model.bert(batch.tokens, counts)
    encoded = predictor.encode(model.bert_projection(read), styles[0], counts)
    in_window = encoded.transpose(1, 2) @ target.window.of(path)
    pitch, energy = predictor.curves(in_window, styles[1])
    return Prosody(read, predictor.duration_logits(encoded, counts), pitch, energy)


def decode(model: StyleTts2, inputs: DecoderInputs, curves: Target | Prosody) -> Tensor:
    """[batch, samples], from the recording's pitch and energy or from the predicted ones."""
    waveform: Tensor = model.decoder(inputs.text, curves.pitch, curves.energy, inputs.style)
    return waveform
