"""The sizes of the networks. The defaults are those of the published LJSpeech model."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tenuto.validation import Frozen

SAMPLE_RATE = 24000
MEL_BINS = 80
MEL_HOP = 300
FRAME_SAMPLES = 2 * MEL_HOP

Width = Annotated[int, Field(ge=1, le=8192)]
Count = Annotated[int, Field(ge=1, le=64)]
Counts = Annotated[tuple[Count, ...], Field(min_length=1, max_length=8)]


class Architecture(Frozen):
    multispeaker: bool = False
    """Whether style diffusion is steered by the style of a reference clip."""
    symbol_rows: Annotated[int, Field(ge=4, le=8192)] = 178
    hidden_channels: Width = 512
    layers: Count = 3
    style_channels: Width = 128
    style_encoder_channels: Width = 64
    longest_duration: Annotated[int, Field(ge=2, le=1000)] = 50
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2

    bert_embedding_channels: Width = 128
    bert_channels: Width = 768
    bert_feed_forward_channels: Width = 2048
    bert_heads: Count = 12
    bert_layers: Count = 12
    bert_positions: Annotated[int, Field(ge=16, le=8192)] = 512

    decoder_channels: Width = 1024
    decoder_text_channels: Width = 64
    vocoder: Literal["istftnet", "hifigan"] = "istftnet"
    vocoder_channels: Width = 512
    upsample_rates: Counts = (10, 6)
    upsample_kernels: Counts = (20, 12)
    residual_kernels: Counts = (3, 7, 11)
    residual_dilations: tuple[Counts, ...] = ((1, 3, 5),) * 3
    istft_size: Annotated[int, Field(ge=4, le=2048, multiple_of=2)] = 20
    istft_hop: Width = 5

    diffusion_layers: Count = 3
    diffusion_heads: Count = 8
    diffusion_head_channels: Width = 64
    diffusion_widening: Count = 2

    aligner_channels: Annotated[Width, Field(multiple_of=8)] = 256
    aligner_layers: Count = 6
    aligner_embedding_channels: Width = 512
    pitch_channels: Width = 64

    periods: Counts = (2, 3, 5, 7, 11)
    period_channels: Annotated[Width, Field(multiple_of=32)] = 1024
    spectrogram_channels: Width = 32
    slm_features: Annotated[int, Field(ge=1, le=2**17)] = 768 * 13
    """The speech model's width times its number of hidden states."""
    slm_channels: Width = 64

    @model_validator(mode="after")
    def _check(self) -> Self:
        rates, kernels = self.upsample_rates, self.upsample_kernels
        hop = self.istft_hop if self.vocoder == "istftnet" else 1
        if math.prod(rates) * hop != MEL_HOP:
            raise ValueError(f"upsample_rates (times iSTFTNet's hop) must multiply to {MEL_HOP}")
        if len(rates) != len(kernels) or not all(map(self._upsamples_exactly, rates, kernels)):
            raise ValueError("each of upsample_kernels should be twice its rate")
        if self.vocoder == "istftnet" and hop > self.istft_size // 2:
            raise ValueError("istft_hop must be at most half of istft_size")
        if self.vocoder == "istftnet" and any(
            math.prod(rates[stage:]) % 2 for stage in range(1, len(rates))
        ):
            raise ValueError("iSTFTNet needs an even last upsample rate")
        if self.vocoder_channels < 2 ** len(rates):
            raise ValueError("vocoder_channels is too small to be halved at each upsampling")
        if len(self.residual_dilations) != len(self.residual_kernels):
            raise ValueError("residual_dilations needs one list for each of residual_kernels")
        if not all(kernel % 2 for kernel in self.residual_kernels):
            raise ValueError("residual_kernels must be odd")
        if self.hidden_channels % 2 or self.bert_channels % self.bert_heads:
            raise ValueError("hidden_channels must be even, and bert_heads divide bert_channels")
        return self

    def _upsamples_exactly(self, rate: int, kernel: int) -> bool:
        if self.vocoder == "hifigan":
            return kernel == 2 * rate
        return kernel >= rate and (kernel - rate) % 2 == 0
