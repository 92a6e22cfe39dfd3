"""The reference's three utility models: PL-BERT, the text aligner and the pitch extractor."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.files import read_text
from tenuto.models.settings import dotted
from tenuto.models.styletts2.convert.assembly import assemble, flattened, sizes_of, spec_for
from tenuto.models.styletts2.convert.reference_keys import BERT_SIZES
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.weights.pickles import read_torch_file
from tenuto.yaml_text import parse_yaml

FOLDERS = {"bert": "PLBERT", "aligner": "ASR", "pitch_extractor": "JDC"}

# For each part: the file's key, a tensor that only this model has, and the reference's module.
_LAYOUTS = {
    "bert": ("net", "encoder.embeddings.word_embeddings.weight", "bert"),
    "aligner": ("model", "asr_s2s.embedding.weight", "text_aligner"),
    "pitch_extractor": ("net", "bilstm_classifier.weight_ih_l0", "pitch_extractor"),
}
# PL-BERT's own training tasks, which StyleTTS 2 has no use for.
_BERT_HEADS = ("mask_predictor.", "word_predictor.")


def utility_in(content: Mapping[str, Any]) -> str | None:
    """The part that a torch file holds, if it is a utility model."""
    for part, (key, mark, _) in _LAYOUTS.items():
        state = content.get(key)
        if isinstance(state, Mapping) and (mark in state or f"module.{mark}" in state):
            return part
    return None


def utilities_under(folder: Path) -> dict[str, Path]:
    """By part, the models in the reference's Utils folder, or in the folder above that."""
    for root in (folder, folder / "Utils"):
        if found := {part: root / name for part, name in FOLDERS.items() if (root / name).is_dir()}:
            return found
    return {}


def read_yaml_keys(path: Path) -> dict[str, Any]:
    """A YAML file's values by their dotted keys."""
    if not isinstance(content := parse_yaml(read_text(path), path), dict):
        raise InputError(f"{path}:1: expected settings, one a line. Restore the file.")
    return dotted(content)


def bert_sizes_in(folder: Path) -> dict[str, Any]:
    path = folder / "config.yml"
    config = read_yaml_keys(path) if path.is_file() else {}
    keys = {f"model_params.{theirs}": ours for theirs, ours in BERT_SIZES.items()}
    return {ours: config[theirs] for theirs, ours in keys.items() if theirs in config}


def read_utility(part: str, path: Path) -> tuple[StyleTts2, dict[str, Any]]:
    """A model that has only this part, and the sizes that it fixes. A folder gives its latest."""
    files = [p for p in path.glob("*") if p.suffix in (".t7", ".pth")] if path.is_dir() else [path]
    if not files or not files[0].is_file():
        raise InputError(
            f"pretrained.{part}: there is no model at {path}. Give the path of Utils/"
            f"{FOLDERS[part]} from the StyleTTS 2 repository, or null to train it from scratch."
        )
    file = max(files, key=lambda each: [*map(int, re.findall("[0-9]+", each.stem))])
    content = read_torch_file(file)
    if utility_in(content) != part:
        raise InputError(f"pretrained.{part}: {file} is another model. See Utils/{FOLDERS[part]}.")
    key, _, module = _LAYOUTS[part]
    state = {str(name).removeprefix("module."): tensor for name, tensor in content[key].items()}
    known = {}
    if part == "bert":
        kept = [name for name in state if not name.startswith(_BERT_HEADS)]
        state = {name.removeprefix("encoder."): state[name] for name in kept}
        known = bert_sizes_in(file.parent)
    tensors = flattened({module: state}, file)
    model = assemble(spec_for(tensors, known, file), tensors, file, is_foreign=True)
    return model, sizes_of(tensors, known)
