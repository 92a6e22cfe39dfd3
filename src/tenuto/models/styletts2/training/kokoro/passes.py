"""The forward passes, under the names of StyleTTS 2's shared values, from studies and packs."""

import random
from dataclasses import dataclass

from torch import Tensor

from tenuto.engine import Context, Shared
from tenuto.engine.runtime.tensors import uploaded
from tenuto.models.styletts2.networks.shapes import rounded_crop
from tenuto.models.styletts2.training.kokoro.lessons import StudiedBatch
from tenuto.models.styletts2.training.kokoro.pupil import Pupil
from tenuto.models.styletts2.training.passes import Window
from tenuto.nn.sequences import take, token_of_each_frame

# On each side of a crop. The decoder's instance norms would see other statistics in a crop alone.
_CONTEXT_FRAMES = 30


@dataclass(frozen=True)
class Target:
    """The recordings' `waveform` [batch, samples] in `window`, which lies in `surroundings`."""

    window: Window
    surroundings: Window
    waveform: Tensor


@dataclass(frozen=True)
class Prosody:
    """The curves [batch, mel frames] are those of `window`."""

    window: Window
    duration_logits: Tensor
    pitch: Tensor
    energy: Tensor


def curve_in(window: Window, curve: Tensor) -> Tensor:
    """[batch, mel frames] to [batch, 2 x the window's frames]."""
    return window.of(curve[:, None], 2)[:, 0]


def _owners(batch: StudiedBatch) -> Tensor:
    """[batch, 1, frames]"""
    return token_of_each_frame(batch.durations, max(batch.frames))[:, None]


def _window(starts: list[int], frames: int, batch: StudiedBatch) -> Window:
    return Window(uploaded(starts, batch.tokens.device), frames)


def target_in(batch: StudiedBatch, crop_frames: int, round_crops: bool = False) -> Target:
    """A random crop of at most `crop_frames` mel frames from each clip."""
    wide = min(*batch.frames, widest := crop_frames // 2 + 2 * _CONTEXT_FRAMES)
    if round_crops:
        wide = rounded_crop(wide, 1, widest)
    frames, starts, outer = min(wide, crop_frames // 2), [], []
    for length in batch.frames:
        # A draw from past either end takes that end, which would otherwise seldom be heard.
        drawn = random.randint(-frames // 3, length - frames + frames // 3)
        starts.append(min(max(drawn, 0), length - frames))
        outer.append(min(max(starts[-1] - (wide - frames) // 2, 0), length - wide))
    window = _window(starts, frames, batch)
    return Target(window, _window(outer, wide, batch), window.of_waveform(batch.waveform))


def reconstruct(pupil: Pupil, batch: StudiedBatch, target: Target, noise: float) -> Tensor:
    """[batch, samples], from the recording's own durations, pitch and energy."""
    decoder, window, around = pupil.model.decoder, target.window, target.surroundings
    style, _ = pupil.packs(batch.speakers, batch.token_counts)
    text = take(batch.for_sound.float().mT, around.of(_owners(batch))[:, 0])
    hidden = decoder.shape(
        text, curve_in(around, batch.pitch), curve_in(around, batch.energy), style
    )
    inside = Window(window.starts - around.starts, window.frames).of(hidden, 2)
    waveform: Tensor = decoder.vocoder(inside, curve_in(window, batch.pitch), style, noise)
    return waveform


def predict(pupil: Pupil, batch: StudiedBatch) -> Prosody:
    """The curves are as long as the shortest clip, since padding would enter the norms."""
    predictor, counts, frames = pupil.model.predictor, batch.token_counts, min(batch.frames)
    _, style = pupil.packs(batch.speakers, counts)
    window = _window([random.randint(0, each - frames) for each in batch.frames], frames, batch)
    encoded = predictor.encode(batch.for_prosody.float(), style, counts)
    at_each_frame = take(encoded.mT, window.of(_owners(batch))[:, 0])
    curves = predictor.curves(at_each_frame, style, any_length=True)
    return Prosody(window, predictor.duration_logits(encoded, counts), *curves)


def shared_values(pupil: Pupil, crop_frames: int, round_crops: bool) -> dict[str, Shared]:
    def reconstruction(context: Context) -> Tensor:
        # Kokoro's published ONNX file has no noise in its source, and its other forms have.
        return reconstruct(pupil, context.batch, context["target"], random.randrange(2))

    return {
        "target": Shared(lambda context: target_in(context.batch, crop_frames, round_crops), []),
        "reconstruction": Shared(reconstruction, ["decoder", "packs"], reads=["target"]),
    }
