"""What is measured and shown for the held-out clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.spectrogram import Spectrogram
from tenuto.data.corpus import Clip
from tenuto.engine import Audio, Context, Evaluation, Image, Loss, Portion
from tenuto.models.clips import Origin
from tenuto.models.xtts.networks.decoder import stretch
from tenuto.models.xtts.networks.dvae import Dvae, code_count
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import HOP_SIZE, OUTPUT_RATE
from tenuto.models.xtts.speech.generation import Generation
from tenuto.models.xtts.training.feeds import at_output_rate
from tenuto.models.xtts.training.objectives import cross_entropy

METRICS = {"dvae": ["reconstruction", "codebook_use"], "gpt": ["codes"], "decoder": ["mel"]}

# About 3 seconds of each clip are decoded: far steadier than a training segment.
_DECODED_FRAMES = 280
_SAMPLES = 2


def shown_of(clips: Sequence[Clip]) -> list[Clip]:
    """The shortest, since each code of their speech takes a pass of the GPT."""
    return sorted(clips, key=lambda clip: clip.frames)[:_SAMPLES]


class HeldOut:
    """All the clips as one batch, since the codebook's use is no mean over clips."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.origin = Origin(clips)

    def __len__(self) -> int:
        return 1

    def batches(self, portion: Portion) -> Iterator["HeldOut"]:
        yield self

    def largest(self) -> "HeldOut":
        return HeldOut([max(self.origin.clips, key=lambda clip: clip.frames)])


class Validation:
    """Each clip goes alone through the networks as they are now. No cache is used."""

    def __init__(
        self, model: Xtts, dvae: Dvae, spectrogram: Spectrogram, stages: Sequence[str]
    ) -> None:
        self._model, self._dvae, self._spectrogram = model, dvae, spectrogram
        self._stages = stages

    def of(self, clips: Sequence[Clip]) -> Evaluation:
        metrics = [name for stage in self._stages for name in METRICS[stage]]
        speaks = list(self._stages) != ["dvae"]
        media = (lambda: self._show(shown_of(clips))) if speaks else None
        return Evaluation(HeldOut(clips), self._measure, metrics, media)

    def _measure(self, context: Context) -> dict[str, Loss]:
        values: dict[str, list[Tensor]] = defaultdict(list)
        all_codes = []
        for clip in context.batch.origin.clips:
            heard = torch.from_numpy(clip.audio.read()).to(self._model.device)
            all_codes.append(self._dvae.codes(heard))
            for name, value in self._losses(clip, heard, all_codes[-1]):
                values[name].append(value)
        means = {name: torch.stack(each).mean() for name, each in values.items()}
        if "dvae" in self._stages:
            used = len(torch.cat(all_codes).unique())
            means["codebook_use"] = torch.tensor(used / len(self._dvae.codebook.vectors))
        return {name: Loss(mean) for name, mean in means.items()}

    def _losses(self, clip: Clip, heard: Tensor, codes: Tensor) -> Iterator[tuple[str, Tensor]]:
        model, dvae, device = self._model, self._dvae, self._model.device
        if "dvae" in self._stages:
            log_mel, rebuilt = (
                dvae.log_mel(heard[None]),
                dvae.decode(dvae.codebook.vectors[codes][None]),
            )
            frames = min(log_mel.shape[2], rebuilt.shape[2])
            yield "reconstruction", F.mse_loss(rebuilt[:, :, :frames], log_mel[:, :, :frames])
        if list(self._stages) == ["dvae"]:
            return
        identity = model.listen([heard], model.spec.sampling)
        tokens = torch.from_numpy(clip.tokens).long().to(device)[None]
        counts = torch.tensor([len(clip.tokens)], device=device)
        _, latents = model.gpt(identity.prompt, tokens, counts, codes[None])
        if "gpt" in self._stages:
            targets = F.pad(codes, (0, 1), value=model.gpt.stop_code)
            yield "codes", cross_entropy(model.gpt.code_head(latents), targets[None])
        if "decoder" in self._stages:
            real = torch.from_numpy(at_output_rate(clip)).to(device)[None]
            stretched = stretch(latents)[:, :, : min(_DECODED_FRAMES, real.shape[1] // HOP_SIZE)]
            generated = model.decoder(stretched, identity.vector)
            real_mel = self._spectrogram(real[:, : generated.shape[1]])
            yield "mel", F.l1_loss(self._spectrogram(generated), real_mel)

    def _show(self, clips: Sequence[Clip]) -> dict[str, Audio | Image]:
        model, sampling = self._model, self._model.spec.sampling
        shown: dict[str, Audio | Image] = {}
        for number, clip in enumerate(clips, 1):
            identity = model.listen([torch.from_numpy(clip.audio.read())], sampling)
            most = min(code_count(clip.audio.samples) * 5 // 4, model.spec.architecture.most_codes)
            run = Generation(
                model.gpt, identity.prompt, clip.tokens.tolist(), sampling, most, number
            )
            spoken = model.decoder(stretch(torch.stack(list(run))[None]), identity.vector)
            real = torch.from_numpy(at_output_rate(clip)).to(model.device)[None]
            shown |= {
                f"speech/{number}": Audio(spoken[0], OUTPUT_RATE),
                f"spectrogram/{number}/speech": Image(self._spectrogram(spoken)[0]),
                f"spectrogram/{number}/recording": Image(self._spectrogram(real)[0]),
            }
        return shown
