"""What is measured and shown for the held-out clips."""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F

from tenuto.data.corpus import Clip
from tenuto.engine import Audio, Context, Evaluation, Image, Loss
from tenuto.engine.runtime.tensors import to_device
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.training import passes
from tenuto.models.vits.training.batch import ClipBatch, Collator
from tenuto.models.vits.training.extension import speaker_id
from tenuto.models.vits.training.objectives import Objectives, Reconstruction
from tenuto.nn.sequences import token_of_each_frame

# About 3 seconds of each clip are decoded: far steadier than a training segment.
_DECODED_FRAMES = 256
SAMPLES = 2


class OneByOne:
    def __init__(self, clips: Sequence[Clip], collate: Callable[[list[Clip]], object]) -> None:
        self._clips, self._collate = clips, collate

    def __len__(self) -> int:
        return len(self._clips)

    def __iter__(self) -> Iterator[object]:
        return map(self._collate, ([clip] for clip in self._clips))


def spoken_sample(model: Vits, clip: Clip, number: int) -> dict[str, Audio | Image]:
    """The clip's text in the model's voice, and the spectrograms of both."""
    speaker, sampling = speaker_id(model.spec, clip), model.spec.sampling
    spoken = model.speak(clip.tokens.tolist(), speaker, sampling, 3 * clip.frames).waveform
    # A voice that has diverged may speak for less than one window of the spectrogram.
    spoken = F.pad(spoken, (0, max(2 * model.spec.audio.margin - spoken.shape[1], 0)))
    recorded = torch.from_numpy(clip.audio.read())[None].to(model.device)
    return {
        f"speech/{number}": Audio(spoken[0], model.spec.audio.sample_rate),
        f"spectrogram/{number}/speech": Image(model.spectrogram(spoken)[0]),
        f"spectrogram/{number}/recording": Image(model.spectrogram(recorded)[0]),
    }


def validation(objectives: Objectives, clips: Sequence[Clip], collate: Collator) -> Evaluation:
    """Clips go one by one and whole, so the metrics depend on no batch size and no method."""
    model = objectives.model

    def measure(context: Context) -> dict[str, Loss]:
        batch: ClipBatch = context.batch
        waveform, counts = batch.waveform, batch.frame_counts
        encoded = passes.encode_audio(model, waveform, counts, batch.speaker_ids)
        frames = min(_DECODED_FRAMES, encoded.latent.shape[2])
        segments = passes.decode_segments(model, encoded, waveform, counts, frames)
        whole = Reconstruction(encoded, segments, torch.zeros_like(counts))
        mel = Loss(passes.mel_loss(model, segments), count=frames)
        losses = objectives.prior_losses(context, whole)
        return {"mel": mel, **losses, "kl": Loss(losses["kl"].value, count=int(counts[0]))}

    def media() -> dict[str, Audio | Image]:
        shown: dict[str, Audio | Image] = {}
        for number, clip in enumerate(clips[:SAMPLES], 1):
            batch: ClipBatch = to_device(collate([clip]), model.device)
            counts = batch.frame_counts
            encoded = passes.encode_audio(model, batch.waveform, counts, batch.speaker_ids)
            flowed = model.flow(encoded.latent, encoded.frame_mask, encoded.speaker)
            found = passes.align(flowed, objectives.encode_text(batch), batch.token_counts, counts)
            shown |= spoken_sample(model, clip, number)
            if found.unchecked_durations.any():
                owners = token_of_each_frame(found.unchecked_durations, clip.frames)[0]
                shown[f"alignment/{number}"] = Image(F.one_hot(owners, len(clip.tokens)).T)
        return shown

    metrics = ["mel", "kl", "duration"] if objectives.settings.train_text else ["mel", "kl"]
    return Evaluation(OneByOne(clips, collate), measure, metrics, media)
