"""Kokoro's speech of a text as far as the vocoder's input, which costs a tenth of the whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tenuto.engine.runtime.hardware import Hardware
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.packs import row_for
from tenuto.models.styletts2.networks.predictor import durations_of


@dataclass(frozen=True)
class Reading:
    """A text as the predictor gets it, and as the decoder does. Both: [tokens, hidden]."""

    for_prosody: Tensor
    for_sound: Tensor


@dataclass(frozen=True)
class Sketch:
    """`hidden`: [mel frames, vocoder channels]. `pitch` and `energy`: [mel frames]."""

    hidden: Tensor
    pitch: Tensor
    energy: Tensor


class Sketcher:
    """Takes and gives tensors on the CPU. A `pack` is [rows, 2 x style channels]."""

    def __init__(self, model: StyleTts2, hardware: Hardware) -> None:
        self.model, self._hardware, self._device = model, hardware, hardware.device

    def read(self, token_ids: Sequence[int]) -> Reading:
        model, tokens = self.model, torch.tensor([token_ids], device=self._device)
        counts = tokens.new_tensor([len(token_ids)])
        with self._hardware.autocast():
            for_prosody = model.bert_projection(model.bert(tokens, counts))[0]
            for_sound = model.text_encoder(tokens, counts)[0].T
        return Reading(for_prosody.float().cpu(), for_sound.float().cpu())

    def encode(self, reading: Reading, pack: Tensor) -> tuple[Tensor, Tensor]:
        """For the other methods: the predictor's view of the text, and the pack's row for it."""
        counts = torch.tensor([len(reading.for_prosody)])
        style = pack[row_for(counts)].to(self._device)
        inputs = reading.for_prosody[None], style.chunk(2, dim=1)[1], counts
        return self.model.predictor.encode(*(each.to(self._device) for each in inputs)), style

    def lengths(self, encoded: Tensor) -> Tensor:
        """Unrounded frames, [tokens]."""
        counts = torch.tensor([encoded.shape[1]], device=self._device)
        return durations_of(self.model.predictor.duration_logits(encoded, counts))[0].cpu()

    def curves(self, encoded: Tensor, style: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
        """Pitch and energy on the device, both [1, mel frames]."""
        owners = torch.repeat_interleave(durations).to(self._device)
        with self._hardware.autocast():
            return self.model.predictor.curves(encoded[:, owners].mT, style.chunk(2, dim=1)[1])

    def sketch(self, reading: Reading, encoded: Tensor, style: Tensor, durations: Tensor) -> Sketch:
        pitch, energy = self.curves(encoded, style, durations)
        text = reading.for_sound.repeat_interleave(durations, dim=0).T[None].to(self._device)
        with self._hardware.autocast():
            hidden = self.model.decoder.shape(text, pitch, energy, style.chunk(2, dim=1)[0])
        return Sketch(hidden[0].T.float().cpu(), pitch[0].cpu(), energy[0].cpu())

    def voice(self, sketch: Sketch, style: Tensor) -> Tensor:
        """[1, samples]"""
        hidden, pitch = (each[None].to(self._device) for each in (sketch.hidden.T, sketch.pitch))
        with self._hardware.autocast():
            waveform: Tensor = self.model.decoder.vocoder(hidden, pitch, style.chunk(2, 1)[0], 0)
        return waveform.cpu()
