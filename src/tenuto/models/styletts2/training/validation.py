"""What is measured and shown for the held-out clips."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Audio, Context, Evaluation, Image
from tenuto.engine.runtime.tensors import to_device
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.training import losses, passes
from tenuto.models.styletts2.training.batch import ClipBatch, collate

# Ten seconds.
_MOST_FRAMES = 400
SAMPLES = 2


class _Validation:
    def __init__(self, model: StyleTts2, mel_loss: losses.MelLoss, predicts: bool) -> None:
        self._model, self._mel_loss, self._predicts = model, mel_loss, predicts

    def _hear(
        self, context: Context
    ) -> tuple[Tensor, passes.Alignment, passes.Target, passes.DecoderInputs]:
        model, batch = self._model, context.batch
        mel = passes.mel_of(model, batch.waveform, batch.frame_counts)
        aligned = passes.align(model, context, mel)
        window = passes.Window(
            torch.zeros_like(batch.frame_counts), min(*batch.frames, _MOST_FRAMES)
        )
        target = passes.target_in(model, batch, mel, window, window)
        inputs = passes.decoder_inputs(model, batch, aligned.path, target)
        return mel, aligned, target, inputs

    def measure(self, context: Context) -> dict[str, Tensor]:
        model, batch = self._model, context.batch
        mel, aligned, target, inputs = self._hear(context)
        reconstruction = passes.decode(model, inputs, target)
        values = {"reconstruction_mel": self._mel_loss(reconstruction, target.waveform)}
        if self._predicts:
            styles = passes.prosodic_styles(model, batch, mel, target)
            prosody = passes.predict_prosody(model, batch, styles, aligned.path, target)
            logits, counts = prosody.duration_logits, batch.token_counts
            values["mel"] = self._mel_loss(passes.decode(model, inputs, prosody), target.waveform)
            values["duration"] = losses.duration_losses(logits, aligned.durations, counts)[
                "duration"
            ]
            values["f0"] = losses.F0_FACTOR * F.l1_loss(prosody.pitch, target.pitch)
        return values

    def show(self, clip: Clip, number: int) -> dict[str, Audio | Image]:
        model = self._model
        batch: ClipBatch = to_device(collate([clip]), model.device)
        mel, aligned, target, inputs = self._hear(Context(batch, 0))
        sounds = {"reconstruction": passes.decode(model, inputs, target)[0]}
        if self._predicts:
            style, most = model.style_of(mel), 2 * batch.frames[0]
            sounds["speech"] = model.speak(
                clip.tokens.tolist(), lambda _: style, most_frames=most
            ).waveform
        shown: dict[str, Audio | Image] = {
            f"alignment/{number}": Image(aligned.attention[0]),
            f"spectrogram/{number}/recording": Image(mel[0]),
        }
        for kind, waveform in sounds.items():
            shown[f"{kind}/{number}"] = Audio(waveform, SAMPLE_RATE)
            shown[f"spectrogram/{number}/{kind}"] = Image(model.mel(waveform[None])[0])
        return shown


def validation(
    model: StyleTts2, mel_loss: losses.MelLoss, clips: Sequence[Clip], predicts: bool
) -> Evaluation:
    """Clips go one by one and from their start, so the metrics repeat at any batch size.

    `predicts` says whether the run trains the prosody predictor.
    """
    held_out = _Validation(model, mel_loss, predicts)

    def media() -> dict[str, Audio | Image]:
        shown = (held_out.show(clip, number) for number, clip in enumerate(clips[:SAMPLES], 1))
        return {name: item for each in shown for name, item in each.items()}

    metrics = ["reconstruction_mel", *["mel", "duration", "f0"] * predicts]
    return Evaluation(ClipBatches(clips, 1, collate, seed=0), held_out.measure, metrics, media)
