"""Writing a voice as a Coqui VITS checkpoint with its `config.json`."""

import logging
import math
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from tenuto.errors import InputError
from tenuto.files import write_json
from tenuto.models.vits.convert import coqui_import
from tenuto.models.vits.convert.assembly import with_default_speaker_first
from tenuto.models.vits.convert.checking import check_export, speaker_of
from tenuto.models.vits.convert.names import coqui_names
from tenuto.models.vits.networks import spline
from tenuto.models.vits.networks.model import TRAINING_PARTS, Vits
from tenuto.models.vits.spec import Architecture, VoiceSpec
from tenuto.text.exported_lexicon import HAS_LEXICON, export_lexicon
from tenuto.text.front_end import FrontEnd, describe_symbols
from tenuto.weights.pickles import read_torch_file

logger = logging.getLogger(__name__)

# Coqui's VITS has no setting for these.
_DURATION_CHANNELS = 192
_DISCRIMINATOR_CHANNELS = 1024

# Languages in which espeak-ng writes ç, which Piper splits in two and Coqui does not.
_LANGUAGES_WITH_CEDILLA = ("am", "az", "bg", "cy", "de", "el", "ga", "gd", "is", "ja", "pl", "ro")


def write_coqui(model: Vits, folder: Path, name: str) -> tuple[Path, float]:
    """Returns the checkpoint, and its largest difference from the model once read back."""
    _refuse_what_coqui_lacks(model.spec)
    model = with_default_speaker_first(model)
    spec = model.spec
    tensors, sizes, untrained = _coqui_shaped(model)
    names = coqui_names(sizes.residual_pairs)
    config = _config(spec, sizes, name, any(key.startswith("discriminator.") for key in tensors))
    path = folder / "model.pth"
    write_json(folder / "config.json", config)
    if spec.speakers:
        write_json(folder / "speakers.json", {name: row for row, name in enumerate(spec.speakers)})
    stored = {names.to_theirs(key): tensor.cpu().clone() for key, tensor in tensors.items()}
    content = {"model": stored, "config": config, "step": 0, "epoch": 0}
    content |= {HAS_LEXICON: True} if spec.front_end.lexicon else {}
    torch.save(content | {coqui_import.UNTRAINED_KEY: untrained}, path)
    export_lexicon(spec.front_end.lexicon, folder, "Coqui")
    if untrained:
        logger.warning(
            "The export speaks, but its %s has random weights: Coqui cannot use ours. "
            "To train on, use Tenuto.",
            " and ".join(untrained),
        )
    read_back = coqui_import.read_checkpoint(path, read_torch_file(path))
    return path, check_export(model, speaker_of(read_back))


def _refuse_what_coqui_lacks(spec: VoiceSpec) -> None:
    front_end, sizes = spec.front_end, spec.architecture
    if sizes.revoicer_channels:
        raise InputError(
            "Coqui's VITS has no place for this voice's revoicer. Export it to piper, or train "
            "a plain VITS from the base with --set recipe=light or --set recipe=full."
        )
    compound = [s for s, ids in front_end.symbols.items() if len(ids) != 1]
    compound += ["".join(cluster) for cluster in front_end.vowel_clusters]
    marks = (front_end.blank, front_end.start, front_end.end)
    if front_end.units == "phonemes":
        decomposes = front_end.language.partition("-")[0] in _LANGUAGES_WITH_CEDILLA
    else:
        decomposes = any(unicodedata.combining(symbol[0]) for symbol in front_end.symbols)
    obstacles = {
        "has a harmonic source": sizes.harmonics > 0,
        f"has compound symbols ({describe_symbols(compound[:5])})": bool(compound),
        "frames its symbols in a way of its own": (
            max(map(len, marks)) > 1 or len(front_end.start) != len(front_end.end)
        ),
        "splits accents from their letters (such as ç)": front_end.dialect == "piper"
        and decomposes,
        "has another width in its text encoder than in its flow": (
            {sizes.latent_channels, sizes.wavenet_width} != {sizes.hidden_channels}
        ),
        f"has a duration width that does not divide {_DURATION_CHANNELS}": (
            _DURATION_CHANNELS % sizes.duration_channels != 0
        ),
        "has a number of dilations other than HiFi-GAN's": any(
            len(each) != (3 if sizes.residual_pairs else 2) for each in sizes.residual_dilations
        ),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise InputError(f"This voice {obstacle}, unlike Coqui's VITS. Use --format piper.")


def _single_symbols(front_end: FrontEnd) -> list[str]:
    return sorted(symbol for symbol in front_end.symbols if len(symbol) == 1)


def _coqui_shaped(model: Vits) -> tuple[dict[str, Tensor], Architecture, list[str]]:
    """The tensors that Coqui expects, under our names, and the parts that had to be random."""
    spec, sizes, front_end = model.spec, model.spec.architecture, model.spec.front_end
    usable = {
        "posterior": sizes.posterior_input == "linear",
        "duration_posterior": True,
        "discriminator": sizes.discriminator_kind == "waveform"
        and sizes.discriminator_channels == _DISCRIMINATOR_CHANNELS,
    }
    kept = [part for part in model.training_parts if usable[part]]
    untrained = [part for part in ("posterior", "duration_posterior") if part not in kept]
    copies = _DURATION_CHANNELS // sizes.duration_channels
    sizes = sizes.model_copy(
        update={"posterior_input": "linear", "duration_channels": _DURATION_CHANNELS}
    )
    with torch.random.fork_rng(devices=[]):
        shaped = Vits(spec.model_copy(update={"architecture": sizes}), kept + untrained)
    tensors = shaped.state_dict()
    for name, tensor in model.state_dict().items():
        part = name.partition(".")[0]
        if part in kept or part not in TRAINING_PARTS:
            tensors[name] = _widened(name, tensor, copies, tensors[name].shape)
    # Coqui's order: pad, end, start, blank, then the symbols sorted.
    rows = [ids[0] if ids else 0 for ids in ((), front_end.end, front_end.start, front_end.blank)]
    rows += [front_end.symbols[symbol][0] for symbol in _single_symbols(front_end)]
    tensors["text_encoder.embedding.weight"] = tensors["text_encoder.embedding.weight"][rows]
    return tensors, sizes, untrained


def _widened(name: str, tensor: Tensor, copies: int, shape: torch.Size) -> Tensor:
    """Widen a duration layer by repeating its channels, which layer norm does not notice."""
    repeats = [new // old for new, old in zip(shape, tensor.shape, strict=True)]
    widened = tensor.repeat(repeats) / (repeats[1] if tensor.ndim == 3 else 1)
    if ".net.output." in name:
        # A spline divides its width and height logits by the root of the channel count.
        widened[: 2 * spline.BINS] *= math.sqrt(copies)
    return widened


def _fields(fields: Mapping[str, str], source: BaseModel) -> dict[str, Any]:
    values = source.model_dump(mode="json")
    return {theirs: values[ours] for ours, theirs in fields.items()}


def _config(spec: VoiceSpec, sizes: Architecture, name: str, discriminator: bool) -> dict[str, Any]:
    front_end, symbols = spec.front_end, _single_symbols(spec.front_end)
    phonemes = front_end.units == "phonemes"
    speakers = {
        "use_speaker_embedding": bool(spec.speakers),
        "speakers_file": "speakers.json" if spec.speakers else None,
    }
    return {
        "model": "vits",
        "run_name": name,
        "audio": _fields(coqui_import.AUDIO_FIELDS, spec.audio),
        "use_phonemes": phonemes,
        "phonemizer": "espeak" if phonemes else None,
        "phoneme_language": {"en": "en-gb"}.get(front_end.language, front_end.language),
        "text_cleaner": front_end.cleaner,
        "add_blank": bool(front_end.blank),
        "enable_eos_bos_chars": bool(front_end.start),
        "characters": {
            "characters_class": "TTS.tts.utils.text.characters.Graphemes",
            **coqui_import.MARKS,
            "characters": "".join(symbols),
            "punctuations": "",
            "phonemes": None,
            "is_unique": False,
            "is_sorted": True,
        },
        "speakers": list(spec.speakers),
        **speakers,
        "model_args": {
            "num_chars": len(coqui_import.MARKS) + len(symbols),
            "out_channels": spec.audio.linear_bins,
            "resblock_type_decoder": "1" if sizes.residual_pairs else "2",
            "init_discriminator": discriminator,
            **_fields(coqui_import.ALL_SIZE_FIELDS, sizes),
            **_fields(coqui_import.SAMPLING_FIELDS, spec.sampling),
            **speakers,
        },
    }
