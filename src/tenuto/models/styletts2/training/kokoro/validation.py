"""What is measured and shown for Kokoro's held-out clips."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.data.corpus import Clip
from tenuto.data.sampling import ClipBatches
from tenuto.engine import Audio, Context, Evaluation, Image
from tenuto.engine.runtime.tensors import to_device
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.training.kokoro import passes
from tenuto.models.styletts2.training.kokoro.lessons import Lessons, StudiedBatch
from tenuto.models.styletts2.training.kokoro.objectives import Objectives
from tenuto.models.styletts2.training.kokoro.pupil import Pupil
from tenuto.models.styletts2.training.validation import SAMPLES

METRICS = (
    *("mel", "tilt", "statistics", "slm"),
    *("duration", "pace", "f0", "f0_spread", "voicing", "energy"),
)
# Every second that the vocoder makes here is one that it cannot learn from.
MOST_CLIPS = 4
_CROP_FRAMES = 200


def validation(
    pupil: Pupil, objectives: Objectives, lessons: Lessons, clips: Sequence[Clip]
) -> Evaluation:
    """The engine seeds each evaluation alike, so the crops are the same every time."""

    def measure(context: Context) -> dict[str, Tensor]:
        batch = context.batch
        target = passes.target_in(batch, _CROP_FRAMES)
        generated = passes.reconstruct(pupil, batch, target, noise=1)
        return objectives.of_sound(batch, target, generated) | objectives.of_prosody(batch)

    def media() -> dict[str, Audio | Image]:
        shown: dict[str, Audio | Image] = {}
        for number, clip in enumerate(clips[:SAMPLES], 1):
            shown |= _show(pupil, to_device(lessons.collate([clip]), pupil.model.device), number)
        return shown

    return Evaluation(ClipBatches(clips, 1, lessons.collate, seed=0), measure, METRICS, media)


def _show(pupil: Pupil, batch: StudiedBatch, number: int) -> dict[str, Audio | Image]:
    model, style = pupil.model, torch.cat(pupil.packs(batch.speakers, batch.token_counts), dim=1)
    tokens = batch.tokens[0].tolist()
    speech = model.speak(tokens, lambda _: style, most_frames=2 * batch.frames[0]).waveform
    owners = torch.repeat_interleave(batch.durations[0].cpu())
    return {
        f"speech/{number}": Audio(speech, SAMPLE_RATE),
        f"alignment/{number}": Image(F.one_hot(owners, len(tokens)).T),
        f"spectrogram/{number}/recording": Image(model.mel(batch.waveform)[0]),
        f"spectrogram/{number}/speech": Image(model.mel(speech[None])[0]),
    }
