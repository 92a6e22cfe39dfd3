"""What the stock voices teach, once for each base: their pitches, and how its speech sounds."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from tenuto.audio.sound_maps import SoundMap
from tenuto.caching import digest
from tenuto.files import cache_folder
from tenuto.models.styletts2.networks.features import LogMel
from tenuto.models.styletts2.symbols import transcribe
from tenuto.models.styletts2.training.kokoro.sketching import Reading, Sketcher
from tenuto.models.styletts2.training.kokoro.warping import cepstra_of, map_between, sound_of
from tenuto.text.sentences import stock_sentences
from tenuto.weights.stored import digest_of, remembered_tensors

logger = logging.getLogger(__name__)

# Raise this when a change makes old entries wrong.
_VERSION = 1
_VOICES_HEARD, _VOICES_BLENDED = 6, 4
_LOWEST_HZ = 50.0
# Random weights can give any length.
_LONGEST_TOKEN = 20


@dataclass(frozen=True)
class Stock:
    """`packs`: by name, [rows, 2 x style channels]. `hertz` is each one's median pitch."""

    packs: Mapping[str, Tensor]
    hertz: Mapping[str, float]
    sound_map: SoundMap

    def nearest(self, hertz: float) -> list[str]:
        """A blend of these starts nearer to most people than any one voice does."""
        ranked = sorted(self.packs, key=lambda name: abs(math.log(self.hertz[name] / hertz)))
        return ranked[:_VOICES_BLENDED]


def hear_the_stock(sketcher: Sketcher, packs: Mapping[str, Tensor], base: str) -> Stock:
    """`base` is a digest of the weights."""
    packs = {name: packs[name] for name in sorted(packs)}
    key = digest(_VERSION, base, digest_of(packs))
    path = cache_folder("bases") / f"{key}.safetensors"
    found = remembered_tensors(path, lambda: _hear(sketcher, list(packs.values())))
    hertz = dict(zip(packs, found.pop("hertz").tolist(), strict=True))
    return Stock(packs, hertz, SoundMap(**found))


def _hear(sketcher: Sketcher, packs: list[Tensor]) -> dict[str, Tensor]:
    logger.info("Hearing how the stock voices speak")
    readings = [_read(sketcher, sentence) for sentence in stock_sentences()[:_VOICES_HEARD]]
    hertz = torch.stack([_usual_hz(sketcher, readings[0], pack) for pack in packs])
    from_low_to_high = hertz.argsort()[torch.linspace(0, len(packs) - 1, len(readings)).long()]
    mel, hidden, sounds = LogMel.for_networks(), [], []
    for reading, index in zip(readings, from_low_to_high.tolist(), strict=True):
        encoded, style = sketcher.encode(reading, packs[index])
        sketch = sketcher.sketch(reading, encoded, style, _durations(sketcher, encoded))
        cepstra = cepstra_of(mel(sketcher.voice(sketch, style))[0, :, :-1])
        hidden.append(sketch.hidden)
        sounds.append(sound_of(cepstra, cepstra))
    sound_map = map_between(hidden, sounds).for_a_stranger()
    return {"hertz": hertz, **vars(sound_map)}


def _read(sketcher: Sketcher, sentence: str) -> Reading:
    spec = sketcher.model.spec
    return sketcher.read(spec.encode_known(transcribe(sentence, "en-us", {}, spec.spelling)))


def _durations(sketcher: Sketcher, encoded: Tensor) -> Tensor:
    return sketcher.lengths(encoded).round().clamp(1, _LONGEST_TOKEN).long()


def _usual_hz(sketcher: Sketcher, reading: Reading, pack: Tensor) -> Tensor:
    encoded, style = sketcher.encode(reading, pack)
    pitch = sketcher.curves(encoded, style, _durations(sketcher, encoded))[0].cpu()
    return pitch[pitch > _LOWEST_HZ].nanmedian().nan_to_num(_LOWEST_HZ)
