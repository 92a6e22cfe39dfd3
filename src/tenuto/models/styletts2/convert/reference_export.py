"""Writing a checkpoint, its config and its utility models, as the reference loads them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from tenuto.errors import listed
from tenuto.files import make_folder, write_text
from tenuto.models.settings import dotted, nested
from tenuto.models.styletts2.architecture import MEL_BINS
from tenuto.models.styletts2.convert import checking
from tenuto.models.styletts2.convert.names import with_their_names
from tenuto.models.styletts2.convert.reference_import import OUR_KEY, read_checkpoint
from tenuto.models.styletts2.convert.reference_keys import BERT_SIZES, FIXED, RATES, SETTINGS
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.presets import defaults_from_base
from tenuto.models.styletts2.settings import StyleTts2Settings
from tenuto.models.styletts2.symbols import REFERENCE_SYMBOLS
from tenuto.text.exported_lexicon import HAS_LEXICON, export_lexicon
from tenuto.weights.pickles import read_torch_file

logger = logging.getLogger(__name__)

# The reference's trainers wrap the other modules, and would load nothing into them, without a
# word, from names that lack `module.`. Its demos take both forms.
_UNWRAPPED = ("mpd", "msd", "wd")
_USUAL_SLM_STATES = 13
_PATHS = {
    "ASR_config": "Utils/ASR/config.yml",
    "ASR_path": "Utils/ASR/epoch_00000.pth",
    "F0_path": "Utils/JDC/bst.t7",
    "PLBERT_dir": "Utils/PLBERT/",
    "data_params.train_data": "Data/train_list.txt",
    "data_params.val_data": "Data/val_list.txt",
    "data_params.OOD_data": "Data/OOD_texts.txt",
    "data_params.root_path": "",
}


def write_reference(model: StyleTts2, folder: Path, name: str) -> Path:
    tensors = {key: tensor.cpu() for key, tensor in model.state_dict().items()}
    modules = with_their_names(tensors)
    written = {id(tensor) for state in modules.values() for tensor in state.values()}
    ours = {key: tensor for key, tensor in tensors.items() if id(tensor) not in written}
    content = {
        "net": {m: s if m in _UNWRAPPED else _prefixed("module.", s) for m, s in modules.items()},
        "optimizer": [],
        "iters": 0,
        "epoch": 0,
        "val_loss": 0.0,
        OUR_KEY: {
            "voice": model.spec.model_dump(mode="json", exclude={"lexicon"}),
            "tensors": ours,
            HAS_LEXICON: bool(model.spec.lexicon),
        },
    }
    path = folder / f"{name}.pth"
    torch.save(content, path)
    _write_yaml(folder / "config.yml", _config(model, path.name))
    _write_utilities(model, modules, folder)
    export_lexicon(model.spec.lexicon, folder, "The reference")
    checking.check_read_back(model, read_checkpoint(path, read_torch_file(path)))
    return path


def warn_of_limits(model: StyleTts2) -> None:
    spec = model.spec
    if lacking := checking.sizes_they_lack(spec.architecture, checking.FIXED_IN_REFERENCE):
        logger.warning(
            "The reference's classes cannot be built with this voice's %s. Tenuto reads the file.",
            listed(lacking, 3),
        )
    if added := [symbol for symbol in spec.symbols if symbol not in REFERENCE_SYMBOLS]:
        logger.warning("Append these to the reference's symbols, in order: %s", " ".join(added))
    if spec.guided_aligner:
        logger.warning("This aligner needs Tenuto's diagonal prior, so train the voice on here.")


def _prefixed(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + key: tensor for key, tensor in state.items()}


def _write_yaml(path: Path, flat: Mapping[str, Any]) -> None:
    make_folder(path.parent)
    write_text(path, yaml.safe_dump(nested(flat), default_flow_style=None, allow_unicode=True))


def _config(model: StyleTts2, checkpoint: str) -> dict[str, Any]:
    """A config for speaking, and for training on from this checkpoint."""
    sizes = model.spec.architecture
    settings = StyleTts2Settings(**defaults_from_base(model), base=checkpoint)
    ours = dotted(settings.model_dump(mode="json"))
    config = {theirs: ours[key] for theirs, key in SETTINGS.items()} | FIXED | _PATHS
    config |= {theirs: ours[key] * settings.learning_rate for theirs, key in RATES.items()}
    states = 1 if sizes.slm_features % _USUAL_SLM_STATES else _USUAL_SLM_STATES
    config |= {
        "log_dir": ".",
        "device": "cuda",
        "save_freq": 5,
        "load_only_params": True,
        "second_stage_load_pretrained": settings.recipe == "fine_tune",
        "model_params.max_conv_dim": sizes.hidden_channels,
        "model_params.slm.hidden": sizes.slm_features // states,
        "model_params.slm.nlayers": states,
    }
    if settings.recipe != "fine_tune":
        config |= {"first_stage_path": checkpoint, "pretrained_model": ""}
    unused = ["epochs_1st", "epochs_2nd" if settings.recipe == "fine_tune" else "epochs"]
    return {key: value for key, value in config.items() if key not in unused}


def _write_utilities(
    model: StyleTts2, modules: Mapping[str, Mapping[str, Tensor]], folder: Path
) -> None:
    sizes = model.spec.architecture
    bert_folder = folder / _PATHS["PLBERT_dir"]
    bert_sizes = {f"model_params.{key}": getattr(sizes, ours) for key, ours in BERT_SIZES.items()}
    _write_yaml(bert_folder / "config.yml", bert_sizes)
    positions = {"embeddings.position_ids": torch.arange(sizes.bert_positions)[None]}
    bert = _prefixed("module.encoder.", {**modules["bert"], **positions})
    torch.save({"net": bert}, bert_folder / "step_0.t7")
    if "text_aligner" in modules:
        aligner_sizes = {
            "model_params.input_dim": MEL_BINS,
            "model_params.hidden_dim": sizes.aligner_channels,
            "model_params.n_token": sizes.symbol_rows,
            "model_params.n_layers": sizes.aligner_layers,
            "model_params.token_embedding_dim": sizes.aligner_embedding_channels,
        }
        _write_yaml(folder / _PATHS["ASR_config"], aligner_sizes)
        torch.save({"model": modules["text_aligner"]}, folder / _PATHS["ASR_path"])
    if "pitch_extractor" in modules:
        make_folder((folder / _PATHS["F0_path"]).parent)
        torch.save({"net": modules["pitch_extractor"]}, folder / _PATHS["F0_path"])
