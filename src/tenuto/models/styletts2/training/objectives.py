"""The main update of each stage: what is compared with what, and who learns from it."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from tenuto.engine import Context, Loss, Phase, Watch
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.training import adversary, losses
from tenuto.models.styletts2.training.batch import ClipBatch
from tenuto.models.styletts2.training.shared import Styles, sampling_steps

_WATCHED = {
    "mel": Watch(rise=0.75),
    "duration": Watch(rise=1.0, at_least=1.0),
    "f0": Watch(rise=1.5, at_least=3.0),
}


@dataclass(frozen=True)
class Aims:
    """What a stage's generator learns.

    `generated` is the shared value that is scored. It is held against the recording, or, while
    the decoder is fixed and cannot come nearer to that, against the `reconstruction`.
    """

    generated: str
    against_recording: bool = True
    mel_alone: bool = False
    adversarial: bool = False
    alignment: bool = False
    prosody: bool = False
    diffusion: bool = False


class Objectives:
    def __init__(
        self, model: StyleTts2, settings: StyleTts2Settings, speech_model: SpeechModel | None
    ) -> None:
        self.model, self.settings, self.speech_model = model, settings, speech_model
        self.mel_loss = losses.MelLoss()

    def generator_phase(self, aims: Aims, optimizers: list[str]) -> Phase:
        uses = [aims.generated, "alignment", *["prosody"] * aims.prosody]
        reads = [*adversary.reads_for(aims.against_recording), *["styles"] * aims.diffusion]
        watch = {name: each for name, each in _WATCHED.items() if aims.prosody or name == "mel"}
        return Phase(
            "generator", lambda c: self._generator(c, aims), optimizers, uses, reads, watch=watch
        )

    def pitch_extractor_phase(self) -> Phase:
        """Teaches an extractor that had no pretraining from YIN, so that exports have one."""

        def loss(context: Context) -> dict[str, Tensor]:
            target = context["target"]
            return {"f0": losses.f0_loss(self.model.pitch_extractor(target.mel), target.pitch)}

        return Phase("pitch_extractor", loss, ["pitch_extractor"], reads=["target"])

    def _generator(self, context: Context, aims: Aims) -> dict[str, Loss]:
        batch: ClipBatch = context.batch
        real, generated = (
            adversary.real_speech(context, aims.against_recording),
            context[aims.generated],
        )
        aligned = context["alignment"]
        values = {"mel": self.mel_loss(generated, real)}
        if aims.alignment or (aims.mel_alone and self.model.spec.guided_aligner):
            logits = aligned.token_logits
            values["transcript"] = losses.transcript_loss(logits, batch.tokens, batch.token_counts)
        if aims.mel_alone:
            return {name: Loss(value) for name, value in values.items()}
        if aims.alignment:
            values["monotonic"] = losses.monotonic_loss(aligned.attention, aligned.path)
        if aims.adversarial:
            values["adversarial"] = adversary.adversarial_loss(self.model, real, generated)
        if self.speech_model is not None and self.settings.losses.slm:
            values["slm"] = losses.slm_feature_loss(*map(self.speech_model, (real, generated)))
        if aims.prosody:
            prosody, target = context["prosody"], context["target"]
            values["f0"] = losses.f0_loss(prosody.pitch, target.pitch)
            values["energy"] = F.smooth_l1_loss(prosody.energy, target.energy)
            logits = prosody.duration_logits
            values |= losses.duration_losses(logits, aligned.durations, batch.token_counts)
        if aims.diffusion:
            values |= self._diffusion(context["styles"], context["prosody"].read)
        weights = self.settings.losses
        return {name: Loss(value, getattr(weights, name)) for name, value in values.items()}

    def _diffusion(self, styles: Styles, text: Tensor) -> dict[str, Tensor]:
        diffusion, settings = self.model.diffusion, self.settings.diffusion
        if settings.estimate_sigma_data:
            diffusion.note_spread(styles.sigma_data)
        guidance = styles.guidance(text, self.settings)
        levels = (settings.log_sigma_mean, settings.log_sigma_std)
        return {
            "style": F.l1_loss(diffusion.sample(guidance, sampling_steps()), styles.own),
            "diffusion": diffusion.loss(styles.own, guidance, *levels),
        }
