"""Small networks that turn what a trained VITS knows of a text into another person's speech.

The base's text encoder, durations and flow stay as they are. From what they give, these predict
the person's rhythm, pitch, voicing and spectral envelope, which `SourceFilter` makes audible.
Sequences are [batch, length, channels] here, and masks [batch, length, 1].
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.models.vits.networks.source_filter import CEPSTRA, SourceFilter
from tenuto.models.vits.networks.text_encoder import EncodedText, TextEncoder
from tenuto.models.vits.spec import VoiceSpec
from tenuto.nn.cpu.convolutions import Conv
from tenuto.nn.layers import same_conv
from tenuto.nn.sequences import take, token_of_each_frame

# The base rounds each length up, which adds this much on average.
ROUNDING = 0.5
# In a checkpoint, the `Predictors` that learn. Those that speak are their running average.
LEARNER = "learner"

_NARROW, _SYMBOL_CHANNELS = 64, 48
_MELODY_FRAMES, _PHRASE_TOKENS = 9, 25
_MOST_OCTAVES = 1.5
# A frame that is half voiced would sound like a hum beneath a hiss.
_VOICING_SHARPNESS = 3.0
# In the speaker's spreads of pitch, for a `noise` of 1.
_MELODY_NOISE = 0.3
# Sounds that most languages have, as phonemes or as letters.
_COMPANY = "mˈanita tˈelo sˈuka dˈiben, alˈota nˈesi pˈarum sˈadeli mˈosa lˈinet bˈakora."
# Masked tokens, more than the text encoder's convolutions and relative attention reach across.
_GAP = 8
# Of a sentence's tempo, about this much is its reader's whim, and no other reader shares it.
_WHIM = 0.6
# A few words are slow for a reason, so their tempo is left nearly as it is.
_TOKENS_OF_A_TEMPO = 40
# People say a short sentence more slowly than a long one: by this power of its tokens.
_HASTE, _USUAL_TOKENS = 0.05, 200


class Block(nn.Module):
    """ConvNeXt's: each channel along time, then all channels in each frame."""

    def __init__(self, channels: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.along_time = same_conv(channels, channels, kernel, dilation, channels, kind=Conv)
        self.norm = nn.LayerNorm(channels)
        self.dropout = nn.Dropout(dropout)
        self.widen = nn.Linear(channels, 2 * channels)
        self.narrow = nn.Linear(2 * channels, channels)
        self.narrow.weight.data *= 0.3

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        change = self.norm(self.along_time((hidden * mask).transpose(1, 2)).transpose(1, 2))
        # Whole channels are dropped, since neighbouring frames would give a single value away.
        change = change * self.dropout(torch.ones_like(change[:, :1]))
        result: Tensor = hidden + self.narrow(F.gelu(self.widen(change)))
        return result


class Stack(nn.Module):
    def __init__(
        self, widths: tuple[int, int, int], kernel: int, dilations: Sequence[int], dropout: float
    ) -> None:
        """`widths` are the input's, the blocks' and the output's."""
        super().__init__()
        inputs, channels, outputs = widths
        self.input = nn.Linear(inputs, channels)
        self.blocks = nn.ModuleList(Block(channels, kernel, each, dropout) for each in dilations)
        self.norm = nn.LayerNorm(channels)
        self.output = nn.Linear(channels, outputs)
        self.output.weight.data *= 0.1
        self.output.bias.data *= 0

    def forward(self, inputs: Sequence[Tensor], mask: Tensor) -> Tensor:
        hidden = self.input(torch.cat(list(inputs), 2))
        for block in self.blocks:
            hidden = block(hidden, mask)
        result: Tensor = self.output(self.norm(hidden)).float()
        return result


class Phrasing(NamedTuple):
    """For each token: the log of a factor on the base's length, and the pitch. [batch, tokens]."""

    stretch: Tensor
    melody: Tensor


class Predictors(nn.Module):
    """Pitch is in spreads from the speaker's median, and an envelope in spreads from their mean."""

    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__()
        sizes = spec.architecture
        # The base's text encoder may never have met a symbol, but this table can learn it.
        self.symbols = nn.Embedding(spec.embedding_rows, _SYMBOL_CHANNELS)
        self.speakers = nn.Embedding(max(len(spec.speakers), 1), _SYMBOL_CHANNELS)
        self.speakers.weight.data *= 0.1
        of_tokens = sizes.hidden_channels + _SYMBOL_CHANNELS + 4
        of_frames = frame_channels(spec) + _SYMBOL_CHANNELS
        dilations = [1 + layer % 2 for layer in range(sizes.revoicer_layers)]
        self.phrasing = Stack((of_tokens, _NARROW, 2), 5, (1, 2, 4), 0.3)
        self.source = Stack((of_frames, _NARROW, 2), 5, (1, 2), 0.1)
        self.filter = Stack((of_frames + 2, sizes.revoicer_channels, CEPSTRA), 5, dilations, 0.2)

    def identify(self, tokens: Tensor, speaker_ids: Tensor) -> Tensor:
        """Ids [batch, length] and [batch] to what tells symbols and speakers apart."""
        vectors: Tensor = self.symbols(tokens) + self.speakers(speaker_ids)[:, None]
        return vectors

    def phrase(self, text: Tensor, identity: Tensor, mask: Tensor) -> Phrasing:
        """`text` is from `describe_tokens`."""
        return Phrasing(*self.phrasing([text, identity], mask).unbind(2))

    def excite(self, frames: Tensor, identity: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """Voicing logits, and the pitch's small moves around the melody. Both [batch, frames]."""
        values: Tensor = self.source([frames, identity], mask)
        return values.unbind(2)

    def shape(
        self, frames: Tensor, identity: Tensor, pitch: Tensor, voiced: Tensor, mask: Tensor
    ) -> Tensor:
        """Envelopes [batch, frames, CEPSTRA] for `pitch` and `voiced`, both [batch, frames]."""
        source = torch.stack([pitch, 2 * voiced - 1], 2)
        envelopes: Tensor = self.filter([frames, identity, source], mask)
        return envelopes


def frame_channels(spec: VoiceSpec) -> int:
    return 2 * spec.architecture.latent_channels + 2


def evened(lengths: Tensor, token_mask: Tensor, usual: Tensor) -> Tensor:
    """The base's `lengths` [batch, tokens], with each text's tempo nearer its `usual` length."""
    count = token_mask.sum(1, keepdim=True)
    total = ((lengths + ROUNDING) * token_mask).sum(1, keepdim=True) + _TOKENS_OF_A_TEMPO * usual
    mean = total / (count + _TOKENS_OF_A_TEMPO)
    factor: Tensor = (usual / mean) ** _WHIM * (_USUAL_TOKENS / count) ** _HASTE
    return (lengths + ROUNDING) * factor - ROUNDING


def describe_tokens(hidden: Tensor, lengths: Tensor, mask: Tensor) -> Tensor:
    """The text encoder's state, the base's `lengths` [batch, tokens], and each token's place."""
    done, count = mask.cumsum(1), mask.sum(1, keepdim=True)
    places = [done / count, (-done / 20).exp(), ((done - count) / 20).exp()]
    return torch.cat([hidden, 2 * (lengths[..., None] + ROUNDING).log(), *places], 2)


def describe_frames(latent: Tensor, prior: Tensor, durations: Tensor) -> Tensor:
    """[batch, frames, frame_channels]: the base's view of each frame, and its place in its token.

    `latent` is the flow's image of `prior`, both [batch, channels, frames].
    """
    owners = token_of_each_frame(durations, latent.shape[2])
    spans = take(torch.stack([durations.cumsum(1), durations.clamp(min=1)], 1).float(), owners)
    left = spans[:, 0] - torch.ones_like(owners).cumsum(1) + 0.5
    place = torch.stack([1 - 2 * left / spans[:, 1], spans[:, 1].log() - 1], 2)
    # The size of the prior's means differs from base to base.
    prior = prior / (4 * prior.square().mean(1, keepdim=True) + 1e-6).sqrt()
    return torch.cat([latent.transpose(1, 2), prior.transpose(1, 2), place], 2)


def smoothed(values: Tensor, mask: Tensor, width: int = _MELODY_FRAMES) -> Tensor:
    """A moving mean over [batch, length], of what lies inside `mask` [batch, length]."""
    sums = F.avg_pool1d(torch.stack([values * mask, mask], 1), width, 1, width // 2)
    return sums[:, 0] / sums[:, 1].clamp(min=1e-6)


def accents(melody: Tensor, token_mask: Tensor) -> Tensor:
    """How [batch, tokens] rises and falls around the slow line of its phrase."""
    return melody - smoothed(melody, token_mask, _PHRASE_TOKENS)


class Revoicer(nn.Module):
    """Each speaker has a `usual_hz`, a `pitch_spread` in octaves and a `usual_envelope`.

    A prediction is an average, and so flatter than any real take: muffled, and monotonous.
    `contrast` and the gains stretch the envelope, the melody, its accents and the pitch's small
    moves, until each varies as it does in the recordings.
    """

    company: Tensor
    usual_length: Tensor
    usual_hz: Tensor
    pitch_spread: Tensor
    usual_envelope: Tensor
    envelope_spread: Tensor
    contrast: Tensor
    accent_gain: Tensor
    melody_gain: Tensor
    move_gain: Tensor
    melody_shift: Tensor
    pace: Tensor

    def __init__(self, spec: VoiceSpec) -> None:
        super().__init__()
        self.predictors = Predictors(spec)
        self.vocoder = SourceFilter(spec.audio)
        speakers = max(len(spec.speakers), 1)
        known = [symbol for symbol in _COMPANY if symbol in spec.front_end.symbols]
        company = torch.tensor([*spec.front_end.encode(known), *[0] * _GAP])
        self.register_buffer("company", company, persistent=False)
        self.register_buffer("usual_length", torch.ones(1))
        self.register_buffer("usual_hz", torch.zeros(speakers))
        self.register_buffer("pitch_spread", torch.ones(speakers))
        self.register_buffer("usual_envelope", torch.zeros(speakers, CEPSTRA))
        self.register_buffer("envelope_spread", torch.ones(CEPSTRA))
        self.register_buffer("contrast", torch.ones(CEPSTRA))
        self.register_buffer("accent_gain", torch.ones(1))
        self.register_buffer("melody_gain", torch.ones(1))
        self.register_buffer("move_gain", torch.ones(1))
        self.register_buffer("melody_shift", torch.zeros(1))
        self.register_buffer("pace", torch.ones(1))

    @property
    def is_ready(self) -> bool:
        """Until it has met its speakers, the base's decoder speaks."""
        return bool(self.usual_hz.any())

    def read(self, encoder: TextEncoder, tokens: Tensor, token_mask: Tensor) -> EncodedText:
        """Encode `tokens` [batch, tokens], whose mask is [batch, 1, tokens].

        Many bases have heard only whole sentences, and babble on a single word. So a short text's
        attention also sees as much of a made-up sentence as it is shorter than that.
        """
        size = len(self.company)
        places = torch.arange(size, device=tokens.device).to(token_mask.dtype)
        is_needed = places >= token_mask.sum(2, keepdim=True)
        present = (is_needed & (places < size - _GAP)).to(token_mask.dtype)
        together = torch.cat([self.company.expand(tokens.shape[0], -1), tokens], 1)
        text = encoder(together, torch.cat([present, token_mask], 2))
        return EncodedText(*(each[:, :, size:] for each in text))

    def durations(self, base_lengths: Tensor, stretch: Tensor, scale: Tensor) -> Tensor:
        """Whole frames [batch, tokens]. Each token's rounding is made up for by the next."""
        lengths = (base_lengths + ROUNDING) * stretch.clamp(-3, 3).exp() * self.pace * scale
        ends = (lengths.clamp(min=1).cumsum(1) + 0.5).floor().long()
        return ends - F.pad(ends[:, :-1], (1, 0))

    def accented(self, predicted: Tensor, token_mask: Tensor) -> Tensor:
        """[batch, tokens]. Accents are harder to predict than the phrase's slow line."""
        return predicted + (self.accent_gain - 1) * accents(predicted, token_mask)

    def melody(self, predicted: Tensor, token_mask: Tensor, noise: Tensor) -> Tensor:
        """[batch, tokens], with a slow random drift, so that no two takes are the same."""
        drift = smoothed(torch.randn_like(predicted), token_mask, _PHRASE_TOKENS)
        drift = drift * (noise * _MELODY_NOISE * _PHRASE_TOKENS**0.5)
        steady = self.accented(predicted, token_mask) * self.melody_gain + self.melody_shift
        return steady.add(drift)

    def forward(
        self, frames: Tensor, identity: Tensor, melody: Tensor, mask: Tensor, speaker_ids: Tensor
    ) -> Tensor:
        """To [batch, samples]. `melody` [batch, frames] holds each frame's token's."""
        voicing, moves = self.predictors.excite(frames, identity, mask)
        voiced = (_VOICING_SHARPNESS * voicing).sigmoid()
        pitch = smoothed(melody, mask[..., 0]) + moves * self.move_gain
        shapes = self.predictors.shape(frames, identity, pitch, voiced, mask) * self.contrast
        cepstra = shapes * self.envelope_spread + self.usual_envelope[speaker_ids][:, None]
        octaves = pitch * self.pitch_spread[speaker_ids][:, None]
        hertz = self.usual_hz[speaker_ids][:, None] * 2 ** octaves.clamp(-1, _MOST_OCTAVES)
        waveform: Tensor = self.vocoder(hertz, voiced, cepstra)
        inside = waveform.reshape(mask.shape[0], mask.shape[1], -1) * mask
        samples = inside.flatten(1)
        # Pulses have high peaks, which would crackle if they were cut.
        return samples / samples.abs().amax(1, keepdim=True).clamp(min=1)
