"""The joint stage's second update: speech from text alone, heard through the speech model."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tenuto.engine import Context, Loss, Phase, Shared
from tenuto.engine.runtime.tensors import uploaded
from tenuto.models.styletts2.architecture import MEL_HOP, SAMPLE_RATE
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.models.styletts2.networks.predictor import durations_of
from tenuto.models.styletts2.networks.shapes import rounded_crop
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.networks.vocoders import with_fixed_snakes
from tenuto.models.styletts2.settings import SlmSettings
from tenuto.models.styletts2.training.batch import MARGIN, ClipBatch
from tenuto.models.styletts2.training.passes import Window
from tenuto.models.styletts2.training.soft_alignment import soft_alignment
from tenuto.models.styletts2.training.texts import OtherTexts
from tenuto.nn.sequences import length_mask

SPEECH = "slm_speech"


@dataclass(frozen=True)
class _Speech:
    """Equal stretches of generated and of recorded speech, [usable clips, samples]."""

    generated: Tensor
    real: Tensor


@dataclass(frozen=True)
class Styling:
    """Where the step's styles [batch, 2 x style channels] come from.

    `choose` gets PL-BERT's reading of the texts, their token counts, and whether they are the
    batch's own. It runs `parts` and `reads` shared values. `learners` are the step's optimizers.
    """

    choose: Callable[[Context, Tensor, Tensor, bool], Tensor]
    parts: Sequence[str]
    reads: Sequence[str]
    learners: Sequence[str]


class SlmStep:
    def __init__(
        self,
        model: StyleTts2,
        settings: SlmSettings,
        speech_model: SpeechModel,
        texts: OtherTexts,
        styling: Styling,
        *,
        round_crops: bool,
    ) -> None:
        self._model, self._slm, self._styling = model, settings, styling
        self._speech_model, self._texts, self._round_crops = speech_model, texts, round_crops

    def shared_speech(self) -> Shared:
        parts = [*KOKORO_PARTS, *self._styling.parts]
        return Shared(self._speak, parts, reads=self._styling.reads)

    def phases(self, generator_every: int = 1) -> list[Phase]:
        """The generator is first, and the discriminator gets its speech detached."""
        seconds = (self._slm.shortest_crop * MEL_HOP - 2 * MARGIN) / SAMPLE_RATE
        needs = f"clips of over {max(seconds, 0):.1f} s, or a lower slm.shortest_crop (min_len)"
        generator = Phase(
            "slm_generator",
            self._generator_loss,
            self._styling.learners,
            uses=[SPEECH],
            every=generator_every,
            edit_gradients=self._scale_gradients,
            needs=needs,
        )
        discriminator = Phase(
            "slm_discriminator",
            self._discriminator_loss,
            ["slm_discriminator"],
            reads=[SPEECH, "target", "reconstruction"],
            every=self._slm.discriminator_every,
            needs=needs,
        )
        return [generator, discriminator]

    def _speak(self, context: Context) -> _Speech | None:
        model, slm, predictor = self._model, self._slm, self._model.predictor
        batch: ClipBatch = context.batch
        if max(batch.frames) <= slm.shortest_crop // 2:
            return None
        device, own_texts = batch.tokens.device, random.random() < 0.5
        tokens, counts = batch.tokens, batch.token_counts
        if not own_texts:
            tokens, counts = self._texts.draw(len(tokens), device)
        read = model.bert(tokens, counts)
        acoustic, prosodic = self._styling.choose(context, read, counts, own_texts).chunk(2, dim=1)
        encoded = predictor.encode(model.bert_projection(read), prosodic, counts)
        logits = predictor.duration_logits(encoded, counts)

        totals = (durations_of(logits) * length_mask(counts, tokens.shape[1])[:, 0]).sum(dim=1)
        # The crop's size depends on these, so they must come to the host. A NaN passes as a
        # long text, and goes on to a loss that the guard can report.
        predicted = totals.nan_to_num(slm.longest_crop).round().long().tolist()
        least, most = slm.shortest_crop // 2, slm.longest_crop // 2
        frames = min(max(min(predicted) // 2 - 1, least), most)
        if self._round_crops:
            frames = rounded_crop(frames, least, most)
        usable = [
            row for row, real in enumerate(batch.frames) if min(real, predicted[row]) > frames
        ]
        if not (usable := usable[: math.ceil(slm.batch_share * len(tokens))]):
            return None

        rows = uploaded(usable, device)
        window = Window.at_random([predicted[row] for row in usable], frames, device)
        alignment = soft_alignment(logits[rows], counts[rows], window, slm.sigma)
        with torch.no_grad():
            # Of all rows, which is a shape that a GPU has met.
            text = model.text_encoder(tokens, counts)[rows]
        pitch, energy = predictor.curves(encoded[rows].transpose(1, 2) @ alignment, prosodic[rows])
        with with_fixed_snakes(model.decoder):
            generated = model.decoder(text @ alignment, pitch, energy, acoustic[rows])
        recorded = Window.at_random([batch.frames[row] for row in usable], frames, device)
        return _Speech(generated, recorded.of_waveform(batch.waveform[rows]))

    def _scores(self, waveform: Tensor) -> Tensor:
        scores: Tensor = self._model.slm_discriminator(self._speech_model(waveform))
        return scores

    def _scores_of_both(self, first: Tensor, second: Tensor) -> Sequence[Tensor]:
        """Of two [batch, samples] of one shape, from one pass."""
        return self._scores(torch.cat([first, second])).chunk(2)

    def _generator_loss(self, context: Context) -> dict[str, Loss] | None:
        if (speech := context[SPEECH]) is None:
            return None
        fooling = (1 - self._scores(speech.generated)).square().mean()
        return {"slm_adversarial": Loss(fooling, count=len(speech.generated))}

    def _discriminator_loss(self, context: Context) -> dict[str, Loss] | None:
        if (speech := context[SPEECH]) is None:
            return None
        if random.random() < 0.5:
            loss = self._against_reconstruction(context, speech.generated)
        else:
            loss = _least_squares(*self._scores_of_both(speech.real, speech.generated))
        return {"slm_discriminator": Loss(loss, count=len(speech.generated))}

    def _against_reconstruction(self, context: Context, generated: Tensor) -> Tensor:
        """Teaches the discriminator to ignore the decoder's artefacts and a clip's length."""
        pair = [context["reconstruction"], generated]
        recorded, rebuilt = self._scores_of_both(context["target"].waveform, pair[0])
        scores, artefacts = [rebuilt, self._scores(generated)], F.l1_loss(recorded, rebuilt)
        longer = int(pair[0].shape[1] <= generated.shape[1])
        shortened = self._scores(pair[longer][:, : pair[1 - longer].shape[1]])
        length = F.l1_loss(shortened, scores[longer][:, : shortened.shape[1]])
        if random.random() < 0.5:
            scores[longer] = shortened
        return _least_squares(*scores) + length + artefacts

    def _scale_gradients(self) -> None:
        """Differentiable durations and the sampler give gradients far larger than the others."""
        model, predictor = self._model, self._model.predictor
        norm = nn.utils.get_total_norm(_gradients(predictor))
        factor = torch.where(norm > self._slm.norm_limit, norm.reciprocal(), 1.0)
        samplers = [model.diffusion] if "diffusion" in model.parts else []
        everything = _gradients(model.bert, model.bert_projection, predictor, *samplers)
        torch._foreach_mul_(everything, factor)
        volatile = _gradients(predictor.duration_lstm, predictor.duration_output, *samplers)
        torch._foreach_mul_(volatile, self._slm.gradient_scale)


def _gradients(*modules: nn.Module) -> list[Tensor]:
    return [w.grad for module in modules for w in module.parameters() if w.grad is not None]


def _least_squares(real: Tensor, generated: Tensor) -> Tensor:
    return (1 - real).square().mean() + generated.square().mean()
