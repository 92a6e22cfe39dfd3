"""Opening the model that says who a clip sounds like."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from torch import Tensor

from tenuto.audio.files import Samples
from tenuto.errors import InputError
from tenuto.listening.campplus import CamPlusPlus
from tenuto.listening.timbre import Timbre
from tenuto.weights.hub import download

logger = logging.getLogger(__name__)

AUTO, WITHOUT_WEIGHTS = "auto", "cepstral"

_DEFAULT = "funasr/campplus/campplus_cn_common.bin"
_SUFFIXES = (".bin", ".pt")
_CHOICES = (
    "speaker_model (in train, under quality and data) takes a file or folder of CAM++, "
    f"OWNER/NAME/FILE on the hub, or {WITHOUT_WEIGHTS}."
)


class SpeakerModel(Protocol):
    """Likenesses can be compared only if they are by models of one `identity`."""

    name: str
    identity: str

    def embed(self, clips: Sequence[Samples]) -> Tensor:
        """Clips [samples] at 16 kHz to [clips, ...]."""

    def likeness(self, first: Tensor, second: Tensor) -> float:
        """Of two embedded sets of clips: near 1 for one speaker, and under 0.5 for strangers."""


def open_speaker_model(
    source: str | SpeakerModel = AUTO, level: int = logging.WARNING
) -> SpeakerModel:
    """Only `AUTO` falls back to another model, which is logged at `level`. Any other must open."""
    if not isinstance(source, str):
        return source
    if source == WITHOUT_WEIGHTS:
        return Timbre()
    if source != AUTO:
        return CamPlusPlus(_weights(source))
    try:
        return CamPlusPlus(_weights(_DEFAULT))
    except InputError as error:
        logger.log(level, "Likeness is by %s, which are rougher than CAM++. %s", Timbre.name, error)
        return Timbre()


def _weights(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        found = [each for each in path.iterdir() if each.suffix in _SUFFIXES]
        if len(found) != 1:
            raise InputError(f"{source}: has {len(found)} .bin or .pt files. Name the file itself.")
        return found[0]
    on_hub = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)/(.+)", source)
    if not on_hub or path.suffix not in _SUFFIXES:
        raise InputError(f"{source}: no such file or folder. {_CHOICES}")
    return download(on_hub[1], on_hub[2], fix=_CHOICES)
