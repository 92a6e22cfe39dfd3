"""The parts of an XTTS voice, together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tenuto.models.xtts.networks.decoder import Decoder
from tenuto.models.xtts.networks.dvae import Dvae
from tenuto.models.xtts.networks.gpt import Gpt
from tenuto.models.xtts.networks.speaker_encoder import SpeakerEncoder
from tenuto.models.xtts.spec import (
    INPUT_RATE,
    PROMPT_VECTORS,
    SPEAKER_SIZE,
    Architecture,
    Sampling,
    VoiceSpec,
)
from tenuto.nn.attention import unplanned_attention
from tenuto.nn.discriminators import Discriminators

SHORTEST_REFERENCE_SECONDS = 0.33
_NORMALISED_PEAK = 0.75


@dataclass(frozen=True)
class Identity:
    """Who speaks. `prompt`: [1, prompt vectors, width]. `vector`: [1, speaker size, 1]."""

    prompt: Tensor
    vector: Tensor


class Speakers(nn.Module):
    """The tensors of a spec's fixed speakers, and its recordings end to end."""

    prompts: Tensor
    vectors: Tensor
    recordings: Tensor

    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__()
        self._fixed, self._recorded = spec.fixed_speakers, spec.recorded_speakers
        count, width = len(self._fixed), spec.architecture.width
        self.register_buffer("prompts", torch.zeros(count, PROMPT_VECTORS, width))
        self.register_buffer("vectors", torch.zeros(count, SPEAKER_SIZE))
        self.register_buffer("recordings", torch.zeros(sum(self._recorded.values())))

    def fixed(self) -> dict[str, Identity]:
        return {
            name: Identity(self.prompts[row, None], self.vectors[row, None, :, None])
            for row, name in enumerate(self._fixed)
        }

    def recorded(self) -> dict[str, Tensor]:
        """Each speaker's [samples]."""
        if not self._recorded:
            return {}
        pieces = self.recordings.split(list(self._recorded.values()))
        return dict(zip(self._recorded, pieces, strict=True))


def new_discriminator(sizes: Architecture) -> Discriminators:
    return Discriminators.of_waveforms(sizes.discriminator_periods, sizes.discriminator_channels)


class Xtts(nn.Module):
    """`optional` names those of `dvae` and `discriminator` that it has. Speech needs neither."""

    def __init__(self, spec: VoiceSpec, optional: Collection[str] = ()) -> None:
        super().__init__()
        self.spec, sizes = spec, spec.architecture
        self.gpt = Gpt(sizes, spec.vocabulary)
        self.decoder = Decoder(sizes)
        self.speaker_encoder = SpeakerEncoder(sizes)
        self.speakers = Speakers(spec)
        self.dvae = Dvae(sizes) if "dvae" in optional else None
        self.discriminator = new_discriminator(sizes) if "discriminator" in optional else None

    @property
    def device(self) -> torch.device:
        return self.gpt.code_head.weight.device

    def prompt_from(self, waveform: Tensor, sampling: Sampling) -> Tensor:
        """[samples] to [1, prompt vectors, width]: the mean over its chunks."""
        heard = waveform[: sampling.prompt_seconds * INPUT_RATE]
        with unplanned_attention():
            prompts = [
                self.gpt.prompt_encoder(chunk[None])
                for chunk in heard.split(sampling.prompt_chunk_seconds * INPUT_RATE)
                if len(chunk) >= SHORTEST_REFERENCE_SECONDS * INPUT_RATE
            ]
        return torch.stack(prompts).mean(0)

    @torch.no_grad()
    def listen(self, recordings: Sequence[Tensor], sampling: Sampling) -> Identity:
        """Each recording is [samples] at the input rate, and at least the shortest reference."""
        heard = [r[: sampling.reference_seconds * INPUT_RATE].to(self.device) for r in recordings]
        if sampling.normalise_reference:
            heard = [_NORMALISED_PEAK * each / each.abs().max().clamp(min=1e-4) for each in heard]
        vectors = torch.stack([self.speaker_encoder(each[None], INPUT_RATE) for each in heard])
        return Identity(self.prompt_from(torch.cat(heard), sampling), vectors.mean(0)[:, :, None])

    def identity_of(self, speaker: str, sampling: Sampling) -> Identity:
        if speaker in self.spec.fixed_speakers:
            return self.speakers.fixed()[speaker]
        return self.listen([self.speakers.recorded()[speaker]], sampling)
