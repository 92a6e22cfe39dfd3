"""Reading a published XTTS folder, or a checkpoint of Coqui's trainer."""

import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.files import read_json_object, read_text
from tenuto.models.xtts.convert.config import check_arguments, sampling_of
from tenuto.models.xtts.convert.names import DVAE_NAMES, MODEL_NAMES, to_ours
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import PROMPT_VECTORS, SPEAKER_SIZE, Architecture, VoiceSpec
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.validation import validated
from tenuto.weights.loading import assembled
from tenuto.weights.pickles import read_torch_file, read_torch_tensor
from tenuto.weights.renaming import numbered

logger = logging.getLogger(__name__)

MODEL, CONFIG, VOCABULARY = "model.pth", "config.json", "vocab.json"
DVAE, MEL_STATS, SPEAKERS, LICENCE = "dvae.pth", "mel_stats.pth", "speakers_xtts.pth", "LICENSE.txt"

Tensors = dict[str, Tensor]

# Second names of other tensors, constants, and statistics that nothing reads.
_REDUNDANT = re.compile(
    r"gpt\.gpt_inference\..*|gpt\.gpt\.wte\.weight|gpt\.gpt\.h\.\d+\.attn\.(masked_)?bias"
    r"|torch_mel_spectrogram_\w+\..*|discrete_loss\..*|codebook\.embed_avg"
)
# Where Coqui's recipe and its fine-tuning demo download the published files.
_ORIGINALS = "XTTS_v2.0_original_model_files"
_SCALES = "gpt.prompt_encoder.log_mel.scales"


def is_xtts(content: Mapping[str, Any]) -> bool:
    tensors = content.get("model")
    return isinstance(tensors, dict) and any(
        str(name).endswith("gpt.mel_embedding.weight") for name in tensors
    )


def read_checkpoint(path: Path, content: Mapping[str, Any]) -> Xtts:
    stored = {name.removeprefix("xtts."): t for name, t in _tensors(content["model"], path).items()}
    config, config_source = _config(path, content)
    arguments = config["model_args"]
    dvae = {n.removeprefix("dvae."): stored.pop(n) for n in list(stored) if n.startswith("dvae.")}
    if not dvae and (file := _find(path, DVAE, arguments.get("dvae_checkpoint"))):
        dvae = _tensors(read_torch_file(file), file)
    tensors = to_ours(MODEL_NAMES, _needed(stored))
    if "gpt.prompt_encoder.queries" not in tensors:
        raise InputError(f"{path}: has no perceiver, like XTTS v1. Tenuto reads XTTS v2.")
    if dvae:
        tensors |= {f"dvae.{n}": t for n, t in to_ours(DVAE_NAMES, _needed(dvae)).items()}
        tensors |= _dvae_scales(path, arguments, tensors)
    sizes = _architecture(tensors, arguments, path)
    check_arguments(arguments, sizes, config_source)
    vocabulary = _vocabulary(path, arguments, len(tensors["gpt.text_embedding.weight"]))
    speakers, speaker_tensors = _speakers(_find(path, SPEAKERS), sizes.width)
    licence = _find(path, LICENCE)
    stated = config.get("languages")
    preferred = [*(stated if isinstance(stated, list) else []), "en", *vocabulary.languages]
    spec = VoiceSpec(
        architecture=sizes,
        tokenizer=vocabulary.description,
        language=next(tag for tag in preferred if tag in vocabulary.languages),
        sampling=sampling_of(config, config_source),
        fixed_speakers=speakers,
        default_speaker=speakers[0] if len(speakers) == 1 else None,
        licence=read_text(licence) if licence else None,
    )
    return assembled(partial(Xtts, spec), tensors | speaker_tensors, path)


def _tensors(content: Mapping[Any, Any], path: Path) -> Tensors:
    if not content or not all(
        isinstance(n, str) and isinstance(t, Tensor) for n, t in content.items()
    ):
        raise InputError(f"{path}: does not hold named tensors. Download or copy it again.")
    return dict(content)


def _needed(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not _REDUNDANT.fullmatch(name)}


def _find(model: Path, name: str, configured: object = None) -> Path | None:
    """Beside the model, or where its trainer's config says, even if that tree has moved."""
    places = [model.with_name(name)]
    if isinstance(configured, str) and 0 < len(configured) < 250 and "\0" not in configured:
        written = PureWindowsPath(configured)
        above = model.absolute().parents[:4]
        places += [folder / configured for folder in above]
        places += [folder.joinpath(*written.parts[-2:]) for folder in above]
    places.append(model.absolute().parent.parent / _ORIGINALS / name)
    # Unlike Path's, this test also takes another user's closed folder, such as /root, for a no.
    return next(filter(os.path.isfile, places), None)


def _config(path: Path, content: Mapping[str, Any]) -> tuple[Mapping[str, Any], Path]:
    source = path.with_name(CONFIG) if path.with_name(CONFIG).is_file() else path
    config = content.get("config") if source == path else read_json_object(source)
    if not isinstance(config, dict) or not isinstance(config.get("model_args"), dict):
        raise InputError(
            f"{path}: needs its {CONFIG}, with model_args, beside it. Copy that from the model's "
            "folder or its training run."
        )
    return config, source


def _vocabulary(path: Path, arguments: Mapping[str, Any], rows: int) -> Vocabulary:
    file = _find(path, VOCABULARY, arguments.get("tokenizer_file"))
    if file is None:
        raise InputError(f"{path}: needs its {VOCABULARY} beside it. Copy it from the base model.")
    try:
        vocabulary = Vocabulary(read_text(file))
    except ValueError as error:
        raise InputError(f"{file}: not an XTTS vocabulary ({error}). Copy it again.") from error
    if vocabulary.size != rows or not vocabulary.languages:
        raise InputError(
            f"{file}: has {vocabulary.size} tokens in {len(vocabulary.languages)} languages, and "
            f"{path.name} has {rows} tokens. Use the vocabulary that the model was trained with."
        )
    return vocabulary


def _dvae_scales(path: Path, arguments: Mapping[str, Any], tensors: Tensors) -> Tensors:
    file = _find(path, MEL_STATS, arguments.get("mel_norm_file"))
    own = tensors.get(_SCALES)
    scales = read_torch_tensor(file) if file else own
    if own is None or scales is None:
        return {}
    if scales.shape == own.shape and not torch.allclose(scales.float(), own.float(), rtol=1e-3):
        logger.warning("%s differs from the model's own, so only the DVAE uses it.", file)
    return {"dvae.log_mel.scales": scales}


def _architecture(tensors: Tensors, arguments: Mapping[str, Any], path: Path) -> Architecture:
    """The tensors say all but the number of heads."""
    measured = {
        "width": "gpt.latent_norm.weight",
        "text_positions": "gpt.text_positions.weight",
        "code_positions": "gpt.code_positions.weight",
        "codebook_size": "gpt.code_embedding.weight",
        "decoder_channels": "decoder.input.bias",
        "speaker_channels": "speaker_encoder.input.bias",
    }
    needed = [*measured.values(), "gpt.text_embedding.weight"]
    if missing := [name for name in needed if name not in tensors or not tensors[name].ndim]:
        names = listed([MODEL_NAMES.to_theirs(name) for name in missing])
        raise InputError(f"{path}: lacks {names}. Give a whole XTTS checkpoint.")
    measured |= {"code_channels": "dvae.to_point.bias", "dvae_channels": "dvae.halvers.0.bias"}
    sizes = {key: len(tensors[name]) for key, name in measured.items() if name in tensors}
    sizes["codebook_size"] -= 2
    layers = numbered(tensors, "gpt.transformer.layers")
    heads = arguments.get("gpt_n_heads", Architecture().heads)
    return validated(Architecture, sizes | {"layers": len(layers), "heads": heads}, path)


def _speakers(file: Path | None, width: int) -> tuple[tuple[str, ...], Tensors]:
    stored = read_torch_file(file) if file else {}
    prompts, vectors = (
        torch.zeros(len(stored), PROMPT_VECTORS, width),
        torch.zeros(len(stored), SPEAKER_SIZE),
    )
    for row, (name, entry) in enumerate(stored.items()):
        # Tools name the two differently, and coqui-tts goes by their order. Sizes are safer.
        values = entry.values() if isinstance(entry, dict) else ()
        by_size = {value.numel(): value for value in values if isinstance(value, Tensor)}
        if not isinstance(name, str) or by_size.keys() != {prompts[row].numel(), SPEAKER_SIZE}:
            raise InputError(
                f"{file}: {name!r:.60} is not a speaker of this model. Use the file that belongs "
                "to it, or remove this one."
            )
        prompts[row] = by_size[prompts[row].numel()].detach().reshape(PROMPT_VECTORS, width)
        vectors[row] = by_size[SPEAKER_SIZE].detach().flatten()
    tensors = {"prompts": prompts, "vectors": vectors, "recordings": torch.zeros(0)}
    return tuple(stored), {f"speakers.{name}": tensor for name, tensor in tensors.items()}
