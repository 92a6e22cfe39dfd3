"""Kokoro's two main updates: of its rhythm and melody, and of its sound."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.engine import Context, Loss, Phase, Watch
from tenuto.models.styletts2.networks.predictor import durations_of
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.training.adversary import adversarial_loss
from tenuto.models.styletts2.training.kokoro import passes
from tenuto.models.styletts2.training.kokoro.comparing import Comparison
from tenuto.models.styletts2.training.kokoro.lessons import StudiedBatch
from tenuto.models.styletts2.training.kokoro.pupil import Pupil
from tenuto.models.styletts2.training.kokoro.recordings import QUIET
from tenuto.models.styletts2.training.kokoro.settings import KokoroLosses
from tenuto.nn.sequences import length_mask

# The last sound, mark and boundary hold the closing silence, which is not the speaker's pace.
_CLOSING_TOKENS = 3
# Up to here the loss is a square, which finds the mean pace. The median has fewer pauses.
_USUAL_PACE_ERROR = 0.2
_LOWEST_HZ, _SURELY_VOICED_HZ = 40, 60
_WEIGHT_OF_SILENCE = 0.1


class Objectives:
    def __init__(self, pupil: Pupil, speech_model: SpeechModel, weights: KokoroLosses) -> None:
        self._pupil, self._weights = pupil, weights
        self._comparison = Comparison(speech_model, pupil.calibration, pupil.differences)

    def prosody_phase(self, name: str, optimizer: str, every: int = 1) -> Phase:
        def loss(context: Context) -> dict[str, Loss]:
            return self._weighted(self.of_prosody(context.batch))

        watch = {"duration": Watch(1.0, at_least=1.0), "f0": Watch(1.5, at_least=3.0)}
        return Phase(name, loss, [optimizer], every=every, watch=watch)

    def sound_phase(self, name: str, optimizers: list[str], *, adversarial: bool = False) -> Phase:
        def loss(context: Context) -> dict[str, Loss]:
            target, generated = context["target"], context["reconstruction"]
            values = self.of_sound(context.batch, target, generated)
            # A pack cannot follow single frames, and would only be blurred by trying.
            if "acoustic" not in optimizers:
                del values["slm"]
            if adversarial:
                model = self._pupil.model
                values["adversarial"] = adversarial_loss(model, target.waveform, generated)
            return self._weighted(values)

        watch = {"mel": Watch(0.75)}
        return Phase(name, loss, optimizers, ["reconstruction"], ["target"], watch=watch)

    def of_sound(
        self, batch: StudiedBatch, target: passes.Target, generated: Tensor
    ) -> dict[str, Tensor]:
        compared = generated, target.waveform, batch.speakers
        return self._comparison.of_spectra(*compared) | self._comparison.of_states(*compared)

    def of_prosody(self, batch: StudiedBatch) -> dict[str, Tensor]:
        predicted = passes.predict(self._pupil, batch)
        pitch, voiced, energy = (
            passes.curve_in(predicted.window, curve)
            for curve in (batch.pitch, batch.voiced, batch.clean_energy)
        )
        missed = F.smooth_l1_loss(predicted.energy, energy, reduction="none")
        return {
            **rhythm_losses(predicted.duration_logits, batch.durations, batch.token_counts),
            **melody_losses(predicted.pitch, pitch, voiced),
            "energy": _mean(missed, torch.where(energy > QUIET, 1, _WEIGHT_OF_SILENCE)),
        }

    def _weighted(self, values: dict[str, Tensor]) -> dict[str, Loss]:
        return {name: Loss(value, getattr(self._weights, name)) for name, value in values.items()}


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return ((values * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)).mean()


def rhythm_losses(logits: Tensor, durations: Tensor, token_counts: Tensor) -> dict[str, Tensor]:
    """`logits`: [batch, tokens, longest duration]. `durations`: frames, [batch, tokens].

    A token's likeliest length leaves out the pauses that cannot be foreseen, so speech would
    come out too fast without `pace`. That takes the lengths rounded, as they are in speech.
    """
    lengths, tokens = durations_of(logits), durations.shape[1]
    rounded = lengths + (lengths.round().clamp(min=1) - lengths).detach()
    inner = length_mask(token_counts - _CLOSING_TOKENS, tokens)[:, 0, 1:]
    own, wanted = ((each[:, 1:] * inner).sum(dim=1) + 1 for each in (rounded, durations))
    missed = F.smooth_l1_loss(lengths, durations.float(), reduction="none")
    pace = (own / wanted).log()
    return {
        "duration": _mean(missed, length_mask(token_counts, tokens)[:, 0]),
        "pace": F.smooth_l1_loss(pace, torch.zeros_like(pace), beta=_USUAL_PACE_ERROR),
    }


def melody_losses(predicted: Tensor, pitch: Tensor, voiced: Tensor) -> dict[str, Tensor]:
    """Hertz, and whether the recording is `voiced`, all [batch, mel frames]."""
    both = voiced & (predicted > _LOWEST_HZ)
    own, wanted = (12 * torch.where(both, each, 1).log2() for each in (predicted, pitch))
    # The frames that do not count are 0 on both sides, and so come first in both orders.
    in_order = own.sort(dim=1).values, wanted.sort(dim=1).values
    spread = F.smooth_l1_loss(*in_order, reduction="none", beta=0.5)
    gates = [each.clamp(0, _SURELY_VOICED_HZ) / 100 for each in (predicted, pitch)]
    return {
        "f0": _mean(F.smooth_l1_loss(own, wanted, reduction="none"), both),
        "f0_spread": _mean(spread, in_order[1] > 0),
        "voicing": F.l1_loss(gates[0], gates[1]),
    }
