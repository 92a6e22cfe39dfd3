"""The work that the phases of a step have in common."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tenuto.data.corpus import Clip
from tenuto.engine import Context, Shared
from tenuto.engine.runtime.tensors import uploaded
from tenuto.models.clips import by_speaker, speaker_of
from tenuto.models.styletts2.architecture import FRAME_SAMPLES
from tenuto.models.styletts2.networks.diffusion import Guidance
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.shapes import rounded_crop
from tenuto.models.styletts2.networks.style_encoder import FEWEST_MEL_FRAMES
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.training import passes
from tenuto.models.styletts2.training.batch import ClipBatch, stretch_of_any
from tenuto.models.styletts2.training.slm import Styling

_REFERENCE_FRAMES = 96
_LEAST_SPREAD = 1e-4


@dataclass(frozen=True)
class Styles:
    """Of each whole clip, and of another by its speaker: [batch, 2 x style channels]."""

    own: Tensor
    reference: Tensor | None
    sigma_data: Tensor

    def guidance(self, text: Tensor, settings: StyleTts2Settings) -> Guidance:
        return Guidance(text, self.reference, self.sigma_data, settings.diffusion.text_dropout)


def sampling_steps() -> int:
    return random.randrange(3, 5)


def by_diffusion(model: StyleTts2, settings: StyleTts2Settings) -> Styling:
    """For the speech-model step. A batch's own texts keep their true styles half of the time."""

    def choose(context: Context, read: Tensor, _counts: Tensor, are_own_texts: bool) -> Tensor:
        styles: Styles = context["styles"]
        if are_own_texts and random.random() < 0.5:
            return styles.own
        return model.diffusion.sample(styles.guidance(read, settings), sampling_steps())

    return Styling(choose, ["diffusion"], ["styles"], ["bert", "predictor", "diffusion"])


class _Work:
    def __init__(
        self, model: StyleTts2, settings: StyleTts2Settings, clips: Sequence[Clip]
    ) -> None:
        self.model, self.settings, self.clips_of = model, settings, by_speaker(clips)
        self.fine_tunes = settings.recipe == "fine_tune"

    def mel(self, context: Context) -> Tensor:
        return passes.mel_of(self.model, context.batch.waveform, context.batch.frame_counts)

    def alignment(self, context: Context) -> passes.Alignment:
        return passes.align(self.model, context, context["mel"])

    def target(self, context: Context) -> passes.Target:
        batch: ClipBatch = context.batch
        longest, device = min(batch.frames) - 1, batch.waveform.device
        frames = min(longest, most := self.settings.crop_frames // 2)
        if self.settings.round_crops:
            frames = rounded_crop(frames, (FEWEST_MEL_FRAMES + 1) // 2, most)
        window = style_window = passes.Window.at_random(batch.frames, frames, device)
        if self.model.spec.architecture.multispeaker and not self.fine_tunes:
            # A style from the target itself could carry its words instead of its speaker.
            style_window = passes.Window.at_random(batch.frames, longest, device)
        return passes.target_in(self.model, batch, context["mel"], window, style_window)

    def _inputs(self, context: Context, may_be_soft: bool) -> passes.DecoderInputs:
        aligned, target = context["alignment"], context["target"]
        alignment = aligned.attention if may_be_soft and random.random() < 0.5 else aligned.path
        return passes.decoder_inputs(self.model, context.batch, alignment, target)

    def first_stage_speech(self, context: Context) -> Tensor:
        return passes.decode(self.model, self._inputs(context, True), context["target"])

    def decoder_inputs(self, context: Context) -> passes.DecoderInputs:
        return self._inputs(context, self.fine_tunes)

    def prosodic_styles(self, context: Context) -> tuple[Tensor, Tensor]:
        return passes.prosodic_styles(self.model, context.batch, context["mel"], context["target"])

    def prosody(self, context: Context) -> passes.Prosody:
        styles, path = context["prosodic_styles"], context["alignment"].path
        return passes.predict_prosody(self.model, context.batch, styles, path, context["target"])

    def reconstruction(self, context: Context) -> Tensor:
        return passes.decode(self.model, context["decoder_inputs"], context["target"])

    def prediction(self, context: Context) -> Tensor:
        return passes.decode(self.model, context["decoder_inputs"], context["prosody"])

    def styles(self, context: Context) -> Styles:
        model, batch = self.model, context.batch
        acoustic = model.style_encoder(context["mel"], 2 * batch.frame_counts)
        own = torch.cat([acoustic, context["prosodic_styles"][0]], dim=1)
        sigma_data = model.diffusion.sigma_data
        if self.settings.diffusion.estimate_sigma_data:
            sigma_data = own.std(dim=1).mean().clamp(min=_LEAST_SPREAD)
        is_steered = model.spec.architecture.multispeaker
        return Styles(own, self._reference_style(batch) if is_steered else None, sigma_data)

    def _reference_style(self, batch: ClipBatch) -> Tensor:
        samples = _REFERENCE_FRAMES * FRAME_SAMPLES
        drawn = [stretch_of_any(self.clips_of[speaker_of(c)], samples) for c in batch.origin.clips]
        device = batch.waveform.device
        waveform = uploaded(pad_sequence(drawn, batch_first=True), device)
        frames = uploaded([len(each) // FRAME_SAMPLES for each in drawn], device)
        return self.model.style_of(passes.mel_of(self.model, waveform, frames), 2 * frames)


def shared_values(
    model: StyleTts2, settings: StyleTts2Settings, clips: Sequence[Clip]
) -> dict[str, Shared]:
    work = _Work(model, settings, clips)
    encoders = ["text_encoder", "style_encoder"]
    predictors = ["bert", "bert_projection", "predictor", "prosody_encoder"]
    return {
        "mel": Shared(work.mel, []),
        "alignment": Shared(work.alignment, ["aligner"], reads=["mel"]),
        "target": Shared(work.target, ["pitch_extractor"], reads=["mel"]),
        "first_stage_speech": Shared(
            work.first_stage_speech, [*encoders, "decoder"], ["alignment"], ["target"]
        ),
        "decoder_inputs": Shared(work.decoder_inputs, encoders, ["alignment"], ["target"]),
        "prosodic_styles": Shared(
            work.prosodic_styles, ["prosody_encoder"], reads=["mel", "target"]
        ),
        "prosody": Shared(work.prosody, predictors, ["prosodic_styles"], ["alignment", "target"]),
        "reconstruction": Shared(
            work.reconstruction, ["decoder"], [], ["decoder_inputs", "target"]
        ),
        "prediction": Shared(work.prediction, ["decoder"], ["decoder_inputs", "prosody"]),
        "styles": Shared(
            work.styles, ["style_encoder", "prosody_encoder"], reads=["mel", "prosodic_styles"]
        ),
    }
