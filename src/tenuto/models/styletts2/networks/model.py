"""The parts of StyleTTS 2 under one roof, and speech from tokens."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tenuto.models.styletts2.architecture import MEL_BINS
from tenuto.models.styletts2.networks import discriminators
from tenuto.models.styletts2.networks.aligner import Aligner, AlignerBlock
from tenuto.models.styletts2.networks.bert import Bert, BertLayer
from tenuto.models.styletts2.networks.decoder import Decoder
from tenuto.models.styletts2.networks.denoiser import DenoiserLayer
from tenuto.models.styletts2.networks.diffusion import StyleDiffusion
from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.networks.layers import StyledBlock
from tenuto.models.styletts2.networks.pitch import PitchExtractor
from tenuto.models.styletts2.networks.predictor import Predictor, durations_of
from tenuto.models.styletts2.networks.style_encoder import StyleEncoder
from tenuto.models.styletts2.networks.text_encoder import TextEncoder
from tenuto.models.styletts2.networks.vocoders import SnakeUnit
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.nn.discriminators import Discriminator, Discriminators

KOKORO_PARTS = ("bert", "bert_projection", "predictor", "text_encoder", "decoder")
SPEAKING_PARTS = (*KOKORO_PARTS, "style_encoder", "prosody_encoder", "diffusion")
DISCRIMINATORS = ("period_discriminator", "spectrogram_discriminator", "slm_discriminator")
PARTS = (*SPEAKING_PARTS, "aligner", "pitch_extractor", *DISCRIMINATORS, "references")

REFERENCE_MEL_FRAMES = 320
_COSTLY_LAYERS = (SnakeUnit, StyledBlock, BertLayer, DenoiserLayer, AlignerBlock, Discriminator)
# What the reference's demo notebooks add to the last token, or cut from the end.
_DEMO_EXTRA_FRAMES, _DEMO_CUT_SAMPLES = 5, 50


class References(nn.Module):
    """A few seconds of each speaker. Their styles would go stale as the encoders train."""

    mels: Tensor
    mel_frame_counts: Tensor

    def __init__(self, speakers: int) -> None:
        super().__init__()
        self.register_buffer("mels", torch.zeros(speakers, MEL_BINS, REFERENCE_MEL_FRAMES).half())
        self.register_buffer("mel_frame_counts", torch.full([speakers], REFERENCE_MEL_FRAMES))

    def mel_of(self, speaker: int) -> Tensor:
        """[1, mel bins, mel frames]"""
        return self.mels[speaker, None, :, : int(self.mel_frame_counts[speaker])].float()


@dataclass(frozen=True)
class Spoken:
    """`waveform`: [samples]. `durations`: frames, [tokens]. `style`: [1, 2 x style channels]."""

    waveform: Tensor
    durations: Tensor
    style: Tensor


class StyleTts2(nn.Module):
    """It holds the `parts` asked for. A style is its acoustic half, then its prosodic half."""

    bert: Bert
    bert_projection: nn.Linear
    predictor: Predictor
    text_encoder: TextEncoder
    decoder: Decoder
    style_encoder: StyleEncoder
    prosody_encoder: StyleEncoder
    diffusion: StyleDiffusion
    aligner: Aligner
    pitch_extractor: PitchExtractor
    period_discriminator: Discriminators
    spectrogram_discriminator: Discriminators
    slm_discriminator: discriminators.SlmDiscriminator
    references: References

    def __init__(self, spec: VoiceSpec, parts: Collection[str] = PARTS) -> None:
        super().__init__()
        self.spec, sizes = spec, spec.architecture
        builders: dict[str, Callable[..., nn.Module]] = {
            "bert": Bert,
            "bert_projection": lambda _: nn.Linear(sizes.bert_channels, sizes.hidden_channels),
            "predictor": Predictor,
            "text_encoder": TextEncoder,
            "decoder": Decoder,
            "style_encoder": StyleEncoder,
            "prosody_encoder": StyleEncoder,
            "diffusion": StyleDiffusion,
            "aligner": Aligner,
            "pitch_extractor": PitchExtractor,
            "period_discriminator": discriminators.period_discriminator,
            "spectrogram_discriminator": discriminators.spectrogram_discriminator,
            "slm_discriminator": discriminators.SlmDiscriminator,
            "references": lambda _: References(len(spec.speakers)),
        }
        self.parts = {name: builders[name](sizes) for name in PARTS if name in parts}
        for name, part in self.parts.items():
            self.add_module(name, part)
        self.mel = LogMel.for_networks()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def costly_layers(self) -> Iterator[nn.Module]:
        return (layer for layer in self.modules() if isinstance(layer, _COSTLY_LAYERS))

    def style_of(self, mel: Tensor, mel_frame_counts: Tensor | None = None) -> Tensor:
        """[batch, mel bins, mel frames] to [batch, 2 x style channels]."""
        encoders = (self.style_encoder, self.prosody_encoder)
        return torch.cat([encoder(mel, mel_frame_counts) for encoder in encoders], dim=1)

    @torch.no_grad()
    def speak(
        self,
        token_ids: Sequence[int],
        choose_style: Callable[[Tensor], Tensor],
        *,
        speed: float = 1.0,
        noise: float = 1.0,
        most_frames: int | None = None,
    ) -> Spoken:
        """`choose_style` maps PL-BERT's [1, tokens, channels] to [1, 2 x style channels]."""
        like_demos = self.spec.like_the_demos
        is_hifigan = self.spec.architecture.vocoder == "hifigan"
        tokens = torch.tensor([token_ids[:-1] if like_demos else token_ids], device=self.device)
        counts = torch.tensor([tokens.shape[1]], device=self.device)
        read = self.bert(tokens, counts)
        style = choose_style(read)
        acoustic, prosodic = style.chunk(2, dim=1)
        encoded = self.predictor.encode(self.bert_projection(read), prosodic, counts)
        unrounded = durations_of(self.predictor.duration_logits(encoded, counts))[0]
        durations = (unrounded / speed).round().clamp(min=1).long()
        if like_demos and not is_hifigan:
            durations[-1] += _DEMO_EXTRA_FRAMES
        owners = torch.repeat_interleave(durations)[:most_frames]
        if like_demos and is_hifigan:
            owners = torch.cat([owners[:1], owners[:-1]])
        pitch, energy = self.predictor.curves(encoded[:, owners].transpose(1, 2), prosodic)
        text = self.text_encoder(tokens, counts)[..., owners]
        waveform = self.decoder(text, pitch, energy, acoustic, noise)[0]
        cut = _DEMO_CUT_SAMPLES if like_demos and is_hifigan else 0
        return Spoken(waveform[: len(waveform) - cut], durations, style)
