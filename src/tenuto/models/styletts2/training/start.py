"""The model that a new run starts from: its base, its utility models, and what is new."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tenuto.data.corpus import Clip
from tenuto.errors import InputError, listed
from tenuto.models.clips import by_speaker
from tenuto.models.styletts2.architecture import MEL_HOP, Architecture
from tenuto.models.styletts2.convert.assembly import UNSHAPED
from tenuto.models.styletts2.convert.utilities import FOLDERS, read_utility
from tenuto.models.styletts2.networks.model import DISCRIMINATORS, REFERENCE_MEL_FRAMES, StyleTts2
from tenuto.models.styletts2.settings import Pretrained
from tenuto.models.styletts2.training.batch import MARGIN, with_margins

logger = logging.getLogger(__name__)

_WITHOUT = {
    "bert": "PL-BERT starts from random weights",
    "aligner": "the aligner starts from random weights, guided along the diagonal",
    "pitch_extractor": "pitch is measured by YIN",
}


@dataclass(frozen=True)
class Inheritance:
    """The trained `parts` to start from, and the `sizes` that they fix."""

    parts: dict[str, nn.Module]
    sizes: dict[str, Any]


def inheritance(base: StyleTts2 | None, pretrained: Pretrained) -> Inheritance:
    parts = (
        {name: part for name, part in base.parts.items() if name != "references"} if base else {}
    )
    sizes = base.spec.architecture.model_dump() if base else {}
    for name in FOLDERS:
        path: str | None = getattr(pretrained, name)
        # A first stage never trains PL-BERT, so a pretrained one is at least as good as the base's.
        replaces = name == "bert" and base and "prosody" not in base.spec.learned
        if path is not None and name in parts and not (replaces and Path(path).exists()):
            logger.info("pretrained.%s is not needed: the base has its own", name)
        elif path is not None:
            utility, fixed = read_utility(name, Path(path).expanduser())
            rows = max(sizes.get("symbol_rows", 0), fixed.get("symbol_rows", 0))
            parts[name] = utility.parts[name]
            if (
                base
                and "bert_channels" in fixed
                and fixed["bert_channels"] != sizes["bert_channels"]
            ):
                raise InputError(
                    f"pretrained.bert: {path} is not as wide as the base's. Leave it out."
                )
            sizes |= fixed | ({"symbol_rows": rows} if rows else {})
    if base and "aligner" not in parts:
        raise InputError(
            "The base has no text aligner, which training needs. Give the whole checkpoint, or "
            "--set pretrained.aligner=Utils/ASR from the StyleTTS 2 repository."
        )
    return Inheritance(parts, sizes)


def refuse_other_sizes(asked: Architecture, inherited: Inheritance) -> None:
    fixed = Architecture(**asked.model_dump() | inherited.sizes)
    free = UNSHAPED | {"slm_features"}
    if "slm_discriminator" not in inherited.parts:
        free |= {"slm_channels"}
    conflicts = [
        f"{name} is {value} there, not {getattr(asked, name)}"
        for name, value in fixed
        if name not in free and value != getattr(asked, name)
    ]
    if conflicts:
        raise InputError(
            "architecture: the weights to start from fix the sizes, and "
            f"{listed(conflicts, 4, '; ')}. Use their own config, or leave these out."
        )


def warn_of_missing_utilities(inherited: Inheritance) -> None:
    if missing := [name for name in FOLDERS if name not in inherited.parts]:
        logger.warning(
            "Without the pretrained utility models, %s. For the reference's quality, give "
            "--from Utils, the folder of that name in the StyleTTS 2 repository.",
            "; ".join(_WITHOUT[name] for name in missing),
        )


def inherit(model: StyleTts2, parts: Mapping[str, nn.Module]) -> None:
    """Copy the parts. Rows for new symbols start as the mean of the known ones."""
    for name, part in parts.items():
        own, stored = model.parts[name].state_dict(), part.state_dict()
        if name == "slm_discriminator" and any(own[k].shape != stored[k].shape for k in own):
            continue
        if own.keys() != stored.keys() or any(own[k].shape[1:] != stored[k].shape[1:] for k in own):
            raise InputError(
                f"architecture: the base's {name} has other sizes. Use its own config."
            )
        model.parts[name].load_state_dict({k: _grown(stored[k], own[k]) for k in own})
    if parts.keys() >= {"decoder"} and (new := [n for n in DISCRIMINATORS if n not in parts]):
        logger.warning("The base lacks %s; new ones start from random weights.", listed(new))


def _grown(stored: Tensor, wanted: Tensor) -> Tensor:
    if stored.shape == wanted.shape:
        return stored
    return torch.cat([stored, stored.mean(dim=0).expand_as(wanted[len(stored) :])])


@torch.no_grad()
def store_references(model: StyleTts2, clips: Sequence[Clip]) -> None:
    """For each speaker, the start of the clip that is nearest to the stored length."""
    wanted = REFERENCE_MEL_FRAMES * MEL_HOP

    def misfit(clip: Clip) -> tuple[bool, int]:
        return clip.audio.samples < wanted, abs(clip.audio.samples - wanted)

    for speaker, own in by_speaker(clips).items():
        row, clip = model.spec.speakers.index(speaker), min(own, key=misfit)
        waveform = with_margins(clip)[MARGIN if clip.audio.samples >= wanted else 0 :]
        mel = model.mel(waveform[None].to(model.device))[0, :, :REFERENCE_MEL_FRAMES]
        model.references.mels[row] = 0
        model.references.mels[row, :, : mel.shape[1]] = mel
        model.references.mel_frame_counts[row] = mel.shape[1]
