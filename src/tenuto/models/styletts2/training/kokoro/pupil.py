"""What a Kokoro run trains and stores, and the voice that it is."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from tenuto.engine import Checkpoint
from tenuto.models.styletts2.convert.assembly import assemble
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.models.styletts2.networks.model import DISCRIMINATORS, KOKORO_PARTS, StyleTts2
from tenuto.models.styletts2.networks.packs import Packs
from tenuto.models.styletts2.networks.speech_model import SpeechModel
from tenuto.models.styletts2.sources import spec_of
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training.kokoro.calibration import Calibration
from tenuto.models.styletts2.training.kokoro.comparing import Differences
from tenuto.nn.layers import fold_weight_norm
from tenuto.weights.loading import load_strictly
from tenuto.weights.stored import digest_of


@dataclass(frozen=True)
class Pupil:
    model: StyleTts2
    packs: Packs
    calibration: Calibration
    differences: Differences

    @classmethod
    def of(
        cls, spec: VoiceSpec, speech_model: SpeechModel, *, with_discriminators: bool
    ) -> "Pupil":
        """With random weights."""
        model = StyleTts2(spec, KOKORO_PARTS + DISCRIMINATORS * with_discriminators)
        # Working out each weight from its norm would take a tenth of a CPU's step.
        for name in KOKORO_PARTS:
            fold_weight_norm(model.parts[name])
        # cuDNN has no backward pass for an LSTM in eval mode, so that cannot turn dropout off.
        for layer in model.predictor.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        speakers, features, channels = (
            len(spec.speakers),
            speech_model.features,
            speech_model.channels,
        )
        calibration = Calibration(speakers, features // channels, channels)
        return cls(model.eval(), _packs_for(spec), calibration, Differences(speakers, features))

    @property
    def parts(self) -> dict[str, nn.Module]:
        own = {"calibration": self.calibration, "differences": self.differences}
        return {**self.model.parts, "packs": self.packs, **own}

    def weights(self) -> dict[str, Tensor]:
        return nn.ModuleDict(self.parts).state_dict()

    def load(self, checkpoint: Checkpoint) -> None:
        load_strictly(nn.ModuleDict(self.parts), checkpoint.weights(), checkpoint.path)

    def voice(self) -> KokoroVoice:
        """It speaks with the weights that are being trained."""
        packs = dict(zip(self.model.spec.speakers, self.packs.whole().cpu(), strict=True))
        return KokoroVoice(self.model, packs, is_stock_model=False)


def _packs_for(spec: VoiceSpec) -> Packs:
    return Packs(len(spec.speakers), spec.most_symbols, spec.architecture.style_channels)


def _of_kokoro(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: each for name, each in weights.items() if name.partition(".")[0] in KOKORO_PARTS}


def digest_of_model(weights: Mapping[str, Tensor]) -> str:
    return digest_of(_of_kokoro(weights))


def voice_in(
    spec: VoiceSpec, weights: Mapping[str, Tensor], stock: str | None, source: object
) -> KokoroVoice:
    """`stock` is the digest of the published weights, if the run began from those."""
    packs = _packs_for(spec)
    own = {n.removeprefix("packs."): t for n, t in weights.items() if n.startswith("packs.")}
    load_strictly(packs, own, source)
    return KokoroVoice(
        assemble(spec, _of_kokoro(weights), source, KOKORO_PARTS),
        dict(zip(spec.speakers, packs.whole(), strict=True)),
        is_stock_model=digest_of_model(weights) == stock,
    )


def open_checkpoint(checkpoint: Checkpoint) -> KokoroVoice:
    stock = checkpoint.metadata["stock"]
    return voice_in(spec_of(checkpoint), checkpoint.weights(), stock, checkpoint.path)
