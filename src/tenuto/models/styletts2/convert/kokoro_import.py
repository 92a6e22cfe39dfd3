"""Reading Kokoro: its .pth or ONNX file, and its vocabulary."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tenuto.errors import InputError
from tenuto.files import read_json_object
from tenuto.models.settings import dotted
from tenuto.models.styletts2.convert import kokoro_onnx
from tenuto.models.styletts2.convert.assembly import assemble, flattened, spec_for
from tenuto.models.styletts2.convert.reference_keys import BERT_SIZES, SIZES
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.text.exported_lexicon import HAS_LEXICON, lexicon_beside
from tenuto.weights.pickles import read_torch_file

# See `are_stock_weights`.
_STOCK_BIASES = "4c98f1b403bc5a2341cd5d12e25dd243"

# The keys of Kokoro's config.json, and our sizes.
CONFIG_SIZES = {
    **{
        key.removeprefix("model_params.").replace("decoder.", "istftnet."): ours
        for key, ours in SIZES.items()
        if not key.startswith(("model_params.slm", "model_params.diff", "model_params.decoder.ty"))
    },
    **{f"plbert.{key}": ours for key, ours in BERT_SIZES.items() if key != "vocab_size"},
}


def is_checkpoint(content: Mapping[str, Any]) -> bool:
    return all(isinstance(content.get(name), Mapping) for name in ("bert_encoder", "decoder"))


def tensors_in(path: Path) -> dict[str, Tensor]:
    """Under our names. Empty for a file of another model."""
    if path.suffix.lower() == ".onnx" and kokoro_onnx.is_kokoro_graph(path):
        return kokoro_onnx.read_graph(path)[0]
    content = read_torch_file(path) if path.suffix.lower() == ".pth" else {}
    return flattened(content, path) if is_checkpoint(content) else {}


def are_stock_weights(tensors: Mapping[str, Tensor]) -> bool:
    """Whether these are Kokoro 1.0's. Its biases tell, since no file format changes them."""
    return _digest_of_biases(tensors) == _STOCK_BIASES


def _digest_of_biases(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        *_, layer, leaf = "", *name.split(".")
        # Only some files have the pooler, and the kokoro package's fixed norms.
        if leaf.startswith("bias") and layer not in ("pooler", "norm"):
            digest.update(tensors[name].detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


def read_checkpoint(path: Path, content: Mapping[str, Any]) -> StyleTts2:
    return _assemble(path, flattened(content, path), _config_near(path))


def read_onnx(path: Path) -> StyleTts2:
    tensors, config = kokoro_onnx.read_graph(path)
    # The graph leaves out the pooler, which nothing runs.
    if (bias := tensors.get("bert.input.bias")) is not None:
        tensors["bert.pooler.weight"] = torch.zeros(len(bias), len(bias))
        tensors["bert.pooler.bias"] = torch.zeros(len(bias))
    return _assemble(path, tensors, config or _config_near(path))


def _assemble(path: Path, tensors: dict[str, Tensor], config: dict[str, Any]) -> StyleTts2:
    flat = dotted(config)
    known = {ours: flat[key] for key, ours in CONFIG_SIZES.items() if key in flat}
    _fold_affine_norms(tensors)
    fields = {key: config.get("tenuto", {}).get(key) for key in ("spelling", "language", "lexicon")}
    fields = {"spelling": "kokoro"} | {key: value for key, value in fields.items() if value}
    spec = spec_for(tensors, known, path, symbols=config["vocab"], learned=(), **fields)
    if config.get("tenuto", {}).get(HAS_LEXICON):
        spec = spec.model_copy(update={"lexicon": lexicon_beside(path, spec.language)})
    return assemble(spec, tensors, path, KOKORO_PARTS, is_foreign=True)


def _config_near(path: Path) -> dict[str, Any]:
    # In a folder of several exports, the plain name may be another model's.
    names = f"{path.stem}.config.json", "config.json", "tokenizer.json"
    for folder in (path.parent, path.parent.parent):
        for file in filter(Path.is_file, map(folder.joinpath, names)):
            content = read_json_object(file)
            config = content.get("model") if file.stem == "tokenizer" else content
            if isinstance(config, dict) and "vocab" in config:
                if not isinstance(config.get("tenuto", {}), dict):
                    raise InputError(f"{file}: its 'tenuto' entry is damaged. Export it again.")
                return config
    raise InputError(f"{path}: has no vocabulary. Put its config.json or tokenizer.json beside it.")


def _fold_affine_norms(tensors: dict[str, Tensor]) -> None:
    """The kokoro package gives each AdaIN a fixed scale and shift, before the style's."""
    for name in [name for name in tensors if name.endswith(".norm.weight")]:
        theirs = name.removesuffix(".norm.weight")
        ours = _styled_norm_of(theirs)
        if not {f"{theirs}.norm.bias", f"{ours}.weight", f"{ours}.bias"} <= tensors.keys():
            continue
        scale, shift = tensors.pop(name), tensors.pop(f"{theirs}.norm.bias")
        if not (scale == 1).all() or shift.any():
            gain, offset = tensors[f"{ours}.weight"].chunk(2)
            tensors[f"{ours}.weight"] = torch.cat(
                [scale[:, None] * gain, offset + shift[:, None] * gain]
            )
            gain, offset = tensors[f"{ours}.bias"].chunk(2)
            tensors[f"{ours}.bias"] = torch.cat(
                [scale * (1 + gain) - 1, offset + shift * (1 + gain)]
            )


def _styled_norm_of(half_renamed: str) -> str:
    """...adain2.1 is ...1.second_norm, and ...norm1 is ...first_norm."""
    words = {"1": "first_norm", "2": "second_norm"}
    *outer, before, last = half_renamed.split(".")
    inner = (
        [last, words.get(before[-1], "")] if last.isdecimal() else [before, words.get(last[-1], "")]
    )
    return ".".join([*outer, *inner])
