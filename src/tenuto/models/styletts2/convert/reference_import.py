"""Reading a checkpoint of the reference implementation."""

import logging
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from tenuto.errors import InputError
from tenuto.models.styletts2.convert.assembly import assemble, flattened, sizes_of, spec_for
from tenuto.models.styletts2.convert.reference_keys import SIZES
from tenuto.models.styletts2.convert.utilities import bert_sizes_in, read_yaml_keys
from tenuto.models.styletts2.networks.model import SPEAKING_PARTS, StyleTts2
from tenuto.models.styletts2.networks.speech_model import BUILT_IN, BUILT_IN_FEATURES
from tenuto.models.styletts2.spec import WAVLM, VoiceSpec
from tenuto.text.exported_lexicon import HAS_LEXICON, lexicon_beside
from tenuto.validation import validated

logger = logging.getLogger(__name__)

# Our exports keep here what the format has no place for. The reference never looks at it.
OUR_KEY = "tenuto"
_OURS = ("voice", "tensors")

_SIGMA_DATA, _USUAL_SIGMA_DATA = "model_params.diffusion.dist.sigma_data", 0.2
# Each training script leaves its config in the folder, and fine-tuning comes last.
FINE_TUNING_CONFIG = "config_ft.yml"
_CONFIGS = (FINE_TUNING_CONFIG, "config_libritts.yml", "config.yml")
# What tells the published models apart.
_KINDS = ("vocoder", "multispeaker")


def is_checkpoint(content: Mapping[str, Any]) -> bool:
    return isinstance(net := content.get("net"), Mapping) and "decoder" in net


def read_checkpoint(path: Path, content: Mapping[str, Any]) -> StyleTts2:
    tensors = flattened(content["net"], path)
    if OUR_KEY not in content:
        return _read_with_config(path, tensors)
    ours = content[OUR_KEY]
    if not all(isinstance(ours, Mapping) and isinstance(ours.get(k), Mapping) for k in _OURS):
        raise InputError(f"{path}: its {OUR_KEY!r} entry is damaged. Export the voice again.")
    spec = validated(VoiceSpec, ours["voice"], path)
    if ours.get(HAS_LEXICON):
        spec = spec.model_copy(update={"lexicon": lexicon_beside(path, spec.language)})
    return assemble(spec, tensors | dict(ours["tensors"]), path, SPEAKING_PARTS)


def _config_of(path: Path, tensors: Mapping[str, Tensor]) -> tuple[Path | None, dict[str, Any]]:
    """Of the configs beside a checkpoint, the one of the run that saved it."""
    usual = [file for name in _CONFIGS if (file := path.parent / name).is_file()]
    files = usual or sorted([*path.parent.glob("*.yml"), *path.parent.glob("*.yaml")])
    configs = {file: read_yaml_keys(file) for file in files}
    shown = {key: size for key, size in sizes_of(tensors, {}).items() if key in _KINDS}

    def doubts(file: Path) -> tuple[bool, bool]:
        config = configs[file]
        stated = {ours: config[theirs] for theirs, ours in SIZES.items() if theirs in config}
        differs = any(stated.get(key, size) != size for key, size in shown.items())
        starts_from_it = PureWindowsPath(str(config.get("pretrained_model"))).name == path.name
        is_later = starts_from_it or ("epochs" in config and "1st" in path.name)
        return differs or not stated, is_later

    if not files:
        return None, {}
    chosen = min(files, key=doubts)
    if len(files) > 1:
        logger.info("%s: of the configs beside it, %s is taken", path, chosen.name)
    return chosen, configs[chosen]


def _read_with_config(path: Path, tensors: dict[str, Tensor]) -> StyleTts2:
    config_path, config = _config_of(path, tensors)
    if config_path is None:
        logger.warning(
            "No config.yml lies beside %s, so sigma_data is taken as %g, and the sizes that "
            "tensors do not show are taken as published.",
            path,
            _USUAL_SIGMA_DATA,
        )
    sigma_data = config.get(_SIGMA_DATA, _USUAL_SIGMA_DATA)
    if not isinstance(sigma_data, int | float) or not 0 < sigma_data < 1e3:
        raise InputError(f"{config_path}: {_SIGMA_DATA} must be a number above 0. Correct it.")
    known = {ours: config[theirs] for theirs, ours in SIZES.items() if theirs in config}
    known |= bert_sizes_in(path.parent / "Utils/PLBERT")
    if any(name.startswith("diffusion.") for name in tensors):
        tensors["diffusion.sigma_data"] = torch.tensor(float(sigma_data))
        tensors["diffusion.estimates"] = torch.tensor(0)
    spec = spec_for(tensors, known, path, like_the_demos=True)
    usual = BUILT_IN if spec.architecture.slm_features == BUILT_IN_FEATURES else WAVLM
    spec = spec.model_copy(
        update={"speech_model": str(config.get("model_params.slm.model", usual))}
    )
    if spec.architecture.symbol_rows > max(spec.symbols.values()) + 1:
        logger.warning("%s has more symbols than the reference. Only its 178 are known.", path)
    model = assemble(spec, tensors, path, SPEAKING_PARTS, is_foreign=True)
    _note_untrained_parts(model, path)
    return model


def _note_untrained_parts(model: StyleTts2, path: Path) -> None:
    """A first-stage checkpoint holds every module too, but its prosody encoder has never run."""
    if not model.style_encoder.has_ever_run():
        logger.warning("%s: its style encoder has never been trained.", path)
        model.style_encoder.settle()
    elif not model.prosody_encoder.has_ever_run():
        logger.info("%s is from the first stage", path)
        model.spec = model.spec.model_copy(update={"learned": ("acoustic",)})
    if not model.prosody_encoder.has_ever_run():
        model.prosody_encoder.settle()
