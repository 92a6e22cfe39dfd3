"""Everything about a VITS voice but its weights. It is stored in every checkpoint."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from tenuto.audio.spectrogram import AudioFormat
from tenuto.text.front_end import FrontEnd
from tenuto.validation import Frozen


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


Width = Annotated[int, Field(gt=0, le=8192)]
Small = Annotated[int, Field(gt=0, le=128)]
Kernel = Annotated[Small, AfterValidator(_odd)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Architecture(Frozen):
    """The networks' sizes. The defaults are Piper's medium quality."""

    hidden_channels: Width = 192
    latent_channels: Width = 192
    speaker_channels: Width = 512
    wavenet_channels: Width | None = None
    """The width inside the flow and the posterior encoder, if it is not the hidden width."""

    text_layers: Small = 6
    text_heads: Small = 2
    text_kernel: Kernel = 3
    text_feed_forward_channels: Width = 768
    text_dropout: Dropout = 0.1

    duration_channels: Width = 192
    duration_dropout: Dropout = 0.5
    durations_depend_on_speaker: bool = True

    flow_layers: Small = 4
    flow_kernel: Kernel = 5
    flow_dilation_growth: Small = 1

    decoder_channels: Width = 256
    upsample_rates: tuple[Small, ...] = (8, 8, 4)
    upsample_kernels: tuple[Small, ...] = (16, 16, 8)
    residual_kernels: tuple[Kernel, ...] = (3, 5, 7)
    residual_dilations: tuple[tuple[Small, ...], ...] = ((1, 2), (2, 6), (3, 12))
    residual_pairs: bool = False
    harmonics: Annotated[int, Field(ge=0, le=128)] = 0
    """How many sines are added to the decoder's waveform. Piper's and Coqui's voices have none."""
    revoicer_channels: Annotated[int, Field(ge=0, le=2048)] = 0
    """The width of a revoicer, which speaks in the decoder's place. 0 is a plain VITS."""
    revoicer_layers: Small = 4

    posterior_input: Literal["linear", "mel"] = "linear"
    posterior_layers: Small = 16
    posterior_kernel: Kernel = 5
    posterior_dilation_growth: Small = 1

    discriminator_kind: Literal["waveform", "spectrogram"] = "waveform"
    discriminator_channels: Width = 1024
    discriminator_periods: tuple[Small, ...] = (2, 3, 5, 7, 11)

    @property
    def wavenet_width(self) -> int:
        return self.wavenet_channels or self.hidden_channels

    @model_validator(mode="after")
    def _check(self) -> Self:
        rates, kernels = self.upsample_rates, self.upsample_kernels
        channels = self.discriminator_channels
        needs = {
            "hidden_channels must be a multiple of text_heads": (
                self.hidden_channels % self.text_heads == 0
            ),
            "latent_channels must be even": self.latent_channels % 2 == 0,
            "each upsample rate needs a kernel that exceeds it by an even number, or equals it": (
                len(rates) == len(kernels)
                and all(k >= r and (k - r) % 2 == 0 for r, k in zip(rates, kernels, strict=True))
            ),
            "decoder_channels is too small to halve at each upsampling": (
                self.decoder_channels >> len(rates) > 0
            ),
            "each residual kernel needs its list of dilations": (
                len(self.residual_kernels) == len(self.residual_dilations) > 0
            ),
            "a waveform discriminator's channels must be a power of 2, from 32": (
                self.discriminator_kind != "waveform"
                or (channels >= 32 and channels.bit_count() == 1)
            ),
        }
        for need, met in needs.items():
            if not met:
                raise ValueError(need)
        return self


class Sampling(Frozen):
    """How the voice speaks."""

    noise: NonNegativeFloat = 0.667
    """How much the sound varies from one take to the next."""
    duration_noise: NonNegativeFloat = 0.8
    """How much the rhythm varies from one take to the next."""
    length_scale: Annotated[PositiveFloat, Field(le=10)] = 1.0
    """A factor on all durations. Above 1 is slower."""


class VoiceSpec(Frozen):
    """`speakers` names the rows of the speaker table; a voice without that table has none."""

    audio: AudioFormat
    architecture: Architecture
    front_end: FrontEnd
    embedding_rows: Annotated[int, Field(gt=0, le=100_000)]
    speakers: tuple[str, ...] = ()
    default_speaker: int = 0
    sampling: Sampling = Sampling()
    # Piper's name for the language, such as en_GB, where the base gave one.
    locale: str | None = None

    @property
    def speaker_channels(self) -> int:
        return self.architecture.speaker_channels if self.speakers else 0

    def with_lexicon(self, lexicon: dict[str, str]) -> Self:
        front_end = self.front_end.model_copy(update={"lexicon": lexicon})
        return self.model_copy(update={"front_end": front_end})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if math.prod(self.architecture.upsample_rates) != self.audio.hop_size:
            raise ValueError("the product of the upsample rates must equal the hop size")
        if self.architecture.revoicer_channels and self.audio.hop_size % 2:
            raise ValueError("a revoicer needs an even hop size; use recipe=light")
        if max(self.front_end.used_ids(), default=0) >= self.embedding_rows:
            raise ValueError(f"a symbol's id lies beyond the {self.embedding_rows} embedding rows")
        if not 0 <= self.default_speaker < max(len(self.speakers), 1):
            raise ValueError("the default speaker is not among the speakers")
        return self
