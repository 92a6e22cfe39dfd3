"""Writing what the kokoro package loads: weights, config.json and a pack for each voice."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.files import make_folder, write_json
from tenuto.models.settings import nested
from tenuto.models.styletts2.architecture import MEL_BINS, Architecture
from tenuto.models.styletts2.convert import checking, kokoro_import
from tenuto.models.styletts2.convert.names import with_their_names
from tenuto.models.styletts2.convert.packs import write_raw
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.text.exported_lexicon import HAS_LEXICON
from tenuto.weights.pickles import read_torch_file

logger = logging.getLogger(__name__)

_STYLED_NORM = re.compile(r"(.*\.(norm\d|adain\d\.\d+))\.fc\.bias")


def require_kokoro_sizes(sizes: Architecture) -> None:
    lacking = checking.sizes_they_lack(sizes, checking.FIXED_IN_KOKORO)
    if lacking := ["vocoder"] * (sizes.vocoder != "istftnet") + lacking:
        raise InputError(
            f"format: the kokoro package cannot be built with this voice's {listed(lacking, 3)}. "
            "It takes voices of the ljspeech preset's sizes. Use --format styletts2 or kokoro-onnx."
        )


def config_of(model: StyleTts2) -> dict[str, Any]:
    spec, sizes = model.spec, model.spec.architecture
    config = nested({key: getattr(sizes, ours) for key, ours in kokoro_import.CONFIG_SIZES.items()})
    config |= {"n_mels": MEL_BINS, "text_encoder_kernel_size": 5, "vocab": spec.symbols}
    config["tenuto"] = spec.model_dump(include={"spelling", "language"})
    config["tenuto"][HAS_LEXICON] = bool(spec.lexicon)
    return config


def write_kokoro(
    model: StyleTts2 | None, packs: Mapping[str, Tensor], folder: Path, name: str
) -> Path:
    """`packs`: [most symbols, 2 x style channels]. Without a model, for the published one."""
    for speaker, pack in packs.items():
        torch.save(pack[:, None].clone(), make_folder(folder / "voices") / f"{speaker}.pt")
        write_raw(pack, folder / "voices" / f"{speaker}.bin")
    if model is not None:
        path = _write_model(model, folder / f"{name}.pth")
        logger.info("Give the kokoro package's KModel %s with config.json.", path.name)
    else:
        path = folder / "voices" / f"{next(iter(packs))}.pt"
        logger.info("This voice is for the published model.")
    for speaker in list(packs)[:1]:
        logger.info(
            "KPipeline takes the path of voices/%s.pt as its voice. For Kokoro-FastAPI, copy that "
            "file to api/src/voices/v1_0 under a name that begins with its language's letter, "
            "such as af_%s.pt for American English.",
            speaker,
            speaker,
        )
    return path


def _write_model(model: StyleTts2, path: Path) -> Path:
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
    torch.save(modules, path)
    write_json(path.with_name("config.json"), config_of(model))
    checking.check_read_back(model, kokoro_import.read_checkpoint(path, read_torch_file(path)))
    if model.spec.spelling == "espeak":
        logger.warning(
            "Give this model espeak-ng's phonemes. KPipeline's own are spelled otherwise."
        )
    return path
