"""Reading Piper voices: the published ONNX file, and the training checkpoint."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from torch import Tensor

from tenuto.errors import InputError
from tenuto.files import read_json_object
from tenuto.models.vits.convert.assembly import assemble, reading, sizes_from_shapes, speaker_names
from tenuto.models.vits.convert.names import piper_names
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import Sampling, VoiceSpec
from tenuto.text.exported_lexicon import HAS_LEXICON, lexicon_beside
from tenuto.text.front_end import FrontEnd

logger = logging.getLogger(__name__)

# Where our own export keeps the voice's spec, which Piper's JSON holds only in part.
SPEC_KEY = "tenuto_voice"

_UNITS = {"espeak": "phonemes", "text": "characters"}
_AUDIO_FIELDS = {
    "sample_rate": "sample_rate",
    "filter_length": "fft_size",
    "win_length": "window_size",
    "hop_length": "hop_size",
    "mel_channels": "mel_bins",
    "mel_fmin": "mel_low_hz",
    "mel_fmax": "mel_high_hz",
}


def read_onnx(path: Path) -> Vits:
    config_path = path.with_name(path.name + ".json")
    if not config_path.is_file():
        raise InputError(f"{path}: its config is missing. Put it beside it, as {config_path.name}.")
    config = read_json_object(config_path)
    try:
        network = onnx.load(path, load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{path}: not a whole ONNX file. Download or copy it again.") from error
    with reading(path, "a Piper voice"):
        stored, convolutions = _read_graph(network.graph)
        tensors = _renamed(stored)
        metadata = {entry.key: entry.value for entry in network.metadata_props}
        own = metadata.get(SPEC_KEY)
        original = VoiceSpec.model_validate_json(own) if own else None
        if original and original.architecture.revoicer_channels:
            # It has no decoder whose sizes could be read.
            sizes = original.architecture.model_dump()
        else:
            sizes = sizes_from_shapes(tensors)
            sizes |= _sizes_from_nodes(sizes, convolutions)
            sizes["harmonics"] = original.architecture.harmonics if original else 0
    with reading(config_path, "a Piper voice's config"):
        audio = {
            "sample_rate": config["audio"]["sample_rate"],
            "hop_size": config.get("hop_length", 256),
        }
        spec = _spec(config, audio, sizes, tensors)
        if original:
            front_end = spec.front_end.model_copy(update={"lexicon": original.front_end.lexicon})
            spec = spec.model_copy(update={"audio": original.audio, "front_end": front_end})
            if original.front_end.dialect != "piper":
                spec = spec.model_copy(update={"front_end": original.front_end})
    if HAS_LEXICON in metadata:
        spec = spec.with_lexicon(lexicon_beside(path, spec.front_end.language))
    return assemble(spec, tensors, path)


def _read_graph(graph: onnx.GraphProto) -> tuple[dict[str, Tensor], dict[str, onnx.NodeProto]]:
    """The weights under Piper's names, and the convolution nodes by their layer's name."""
    if any(item.data_location == onnx.TensorProto.EXTERNAL for item in graph.initializer):
        raise ValueError("its weights lie in other files")
    values = {item.name: torch.tensor(numpy_helper.to_array(item)) for item in graph.initializer}
    # The exporter stores equal tensors once, and gives the copies their names through Identity.
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
    modules = ("enc_p.", "dp.", "flow.", "dec.", "emb_g.", "harmonics.", "revoicer.")
    tensors = {name: value for name, value in values.items() if name.startswith(modules)}
    # The vocoder's tables are not weights, and are made again.
    tensors = {name: each for name, each in tensors.items() if ".vocoder." not in name}
    convolutions, centred = {}, None
    for node in graph.node:
        first, second, third = [*node.input, "", "", ""][:3]
        if node.op_type in ("Conv", "ConvTranspose") and third in tensors:
            # Folding weight norm leaves a weight without a name, but its bias keeps one.
            layer = third.removesuffix(".bias")
            tensors[layer + ".weight"], convolutions[layer] = values[second], node
        elif node.op_type == "Gather" and second == "input" and first in values:
            tensors.setdefault("enc_p.emb.weight", values[first])
        elif node.op_type == "Exp" and first in values:
            tensors["dp.flows.0.logs"] = -values[first]
        elif node.op_type == "Sub" and second == "dp.flows.0.m":
            centred = node.output[0]
        elif node.op_type == "Mul" and first == centred and second in values:
            tensors["dp.flows.0.logs"] = -values[second].log()
    return tensors, convolutions


def _sizes_from_nodes(
    sizes: Mapping[str, Any], convolutions: Mapping[str, onnx.NodeProto]
) -> dict[str, Any]:
    def each(prefix: str, attribute: str) -> list[int]:
        found: list[int] = []
        while node := convolutions.get(f"{prefix}.{len(found)}"):
            found.append(next((a.ints[0] for a in node.attribute if a.name == attribute), 1))
        return found

    dilated = "convs1" if sizes["residual_pairs"] else "convs"
    return {
        "upsample_rates": each("dec.ups", "strides"),
        "residual_dilations": [
            each(f"dec.resblocks.{index}.{dilated}", "dilations")
            for index in range(len(sizes["residual_kernels"]))
        ],
        "flow_dilation_growth": [*each("flow.flows.0.enc.in_layers", "dilations"), 1][1],
    }


def read_checkpoint(path: Path, content: Mapping[str, Any]) -> Vits:
    with reading(path, "a Piper checkpoint"):
        stored, settings = content["state_dict"], content["hyper_parameters"]
        if not settings.get("use_sdp", True):
            raise InputError(f"{path}: use_sdp is off. Tenuto has stochastic durations only.")
        if extra := [name for name in stored if name.startswith("model_mrd.")]:
            logger.warning("%s: its %d model_mrd tensors are not used.", path, len(extra))
        tensors = _renamed(
            {
                name.removeprefix("model_g.").removeprefix("model_d."): tensor
                for name, tensor in stored.items()
                if name not in extra
            }
        )
        sizes = sizes_from_shapes(tensors)
        # Piper's blocks read three dilations if paired and two if not, however many are listed.
        used = 3 if sizes["residual_pairs"] else 2
        sizes["residual_dilations"] = [each[:used] for each in settings["resblock_dilation_sizes"]]
        sizes["upsample_rates"] = settings["upsample_rates"]
        sizes["text_dropout"] = settings.get("p_dropout", 0.1)
        audio = {ours: settings[key] for key, ours in _AUDIO_FIELDS.items() if key in settings}
        spec = _spec(_config_near(path), audio, sizes, tensors)
    return assemble(spec, tensors, path)


def _config_near(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint holds no symbol table. Piper's config lies up to four folders above it."""
    for folder in list(checkpoint.absolute().parents)[:4]:
        candidates = [folder / "config.json", *sorted(folder.glob("*.onnx.json"))]
        configs = {path: read_json_object(path) for path in candidates if path.is_file()}
        usable = [path for path, config in configs.items() if "phoneme_id_map" in config]
        if len(usable) > 1 and usable[0].name != "config.json":
            raise InputError(
                f"{folder}: several Piper configs could belong to {checkpoint.name}. "
                "Copy the right one beside it, as config.json."
            )
        if usable:
            logger.info("%s: symbols and speakers are taken from %s", checkpoint, usable[0])
            return configs[usable[0]]
    logger.warning(
        "%s: no config.json lies beside it, so Piper's default symbols and en-us are assumed. "
        "Put the voice's config there, or give --language.",
        checkpoint,
    )
    return {"phoneme_id_map": FrontEnd.default("en-us").piper_map(), "espeak": {"voice": "en-us"}}


def _renamed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = piper_names(paired=any(".convs2." in name for name in stored))
    return {names.to_ours(name): tensor for name, tensor in stored.items()}


def _spec(
    config: Mapping[str, Any],
    audio: Mapping[str, Any],
    sizes: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> VoiceSpec:
    # Some configs hold the name of the member of Piper's enum, instead of its value.
    kind = str(config.get("phoneme_type") or "espeak").removeprefix("PhonemeType.").lower()
    if kind not in _UNITS:
        raise ValueError(f"phoneme_type {kind!r} is not supported, only espeak and text")
    if config.get("phoneme_map"):
        logger.warning("The config's phoneme_map is not applied, as in Piper's own runtime.")
    front_end = FrontEnd.from_piper_map(
        config["phoneme_id_map"],
        units=_UNITS[kind],
        language=config["espeak"]["voice"],
        vowel_clusters=config.get("vowel_clusters") or (),
    )
    inference, usual = config.get("inference") or {}, Sampling()
    language = config.get("language")
    return VoiceSpec.model_validate(
        {
            "audio": audio,
            "architecture": sizes,
            "front_end": front_end,
            "embedding_rows": len(tensors["text_encoder.embedding.weight"]),
            "speakers": speaker_names(config.get("speaker_id_map") or {}, tensors),
            "default_speaker": config.get("default_speaker_id") or 0,
            "sampling": {
                "noise": inference.get("noise_scale", usual.noise),
                "duration_noise": inference.get("noise_w", usual.duration_noise),
                "length_scale": inference.get("length_scale", usual.length_scale),
            },
            "locale": language.get("code") if isinstance(language, Mapping) else language,
        }
    )
