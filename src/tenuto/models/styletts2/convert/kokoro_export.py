"""Writing what the kokoro package loads: weights, config.json and a style table for each voice."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.files import make_folder, write_json
from tenuto.models.settings import nested
from tenuto.models.styletts2.architecture import MEL_BINS, Architecture
from tenuto.models.styletts2.convert import checking, kokoro_import
from tenuto.models.styletts2.convert.names import with_their_names
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.text.exported_lexicon import HAS_LEXICON, export_lexicon
from tenuto.weights.pickles import read_torch_file

logger = logging.getLogger(__name__)

_STYLED_NORM = re.compile(r"(.*\.(norm\d|adain\d\.\d+))\.fc\.bias")


def require_kokoro_sizes(sizes: Architecture) -> None:
    lacking = checking.sizes_they_lack(sizes, checking.FIXED_IN_KOKORO)
    if lacking := ["vocoder"] * (sizes.vocoder != "istftnet") + lacking:
        raise InputError(
            f"format: the kokoro package cannot be built with this voice's {listed(lacking, 3)}. "
            "It takes voices of the ljspeech preset's sizes. Use --format styletts2."
        )


def write_kokoro(model: StyleTts2, styles: Mapping[str, Tensor], folder: Path, name: str) -> Path:
    """`styles`: by speaker, [1 or more rows, 2 x style channels]."""
    spec, sizes = model.spec, model.spec.architecture
    tensors = model.state_dict()
    modules = with_their_names(
        {key: tensors[key].cpu() for key in tensors if key.partition(".")[0] in KOKORO_PARTS}
    )
    for state in modules.values():
        # With these, the package loads every module strictly.
        for found in filter(None, map(_STYLED_NORM.fullmatch, list(state))):
            channels = len(state[found[0]]) // 2
            state[f"{found[1]}.norm.weight"] = torch.ones(channels)
            state[f"{found[1]}.norm.bias"] = torch.zeros(channels)
    path = folder / f"{name}.pth"
    torch.save(modules, path)
    config = nested({key: getattr(sizes, ours) for key, ours in kokoro_import.CONFIG_SIZES.items()})
    config |= {"n_mels": MEL_BINS, "text_encoder_kernel_size": 5, "vocab": spec.symbols}
    config["tenuto"] = spec.model_dump(include={"spelling", "language"})
    config["tenuto"][HAS_LEXICON] = bool(spec.lexicon)
    export_lexicon(spec.lexicon, folder, "The kokoro package")
    write_json(folder / "config.json", config)
    _write_voices(styles, spec.most_symbols, folder / "voices")
    checking.check_read_back(model, kokoro_import.read_checkpoint(path, read_torch_file(path)))
    if spec.spelling == "espeak":
        logger.warning(
            "Give this model espeak-ng's phonemes. KPipeline's own are spelled otherwise."
        )
    return path


def _write_voices(styles: Mapping[str, Tensor], rows: int, folder: Path) -> None:
    taken: set[str] = set()
    for speaker, style in styles.items():
        stem = re.sub(r"[^\w-]+", "_", speaker)[:100]
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        table = style.cpu()[torch.arange(rows).clamp(max=len(style) - 1), None]
        torch.save(table, make_folder(folder) / f"{stem}.pt")
        table.numpy().astype("<f4").tofile(folder / f"{stem}.bin")
