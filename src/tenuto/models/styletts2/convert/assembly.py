"""Building a model from stored tensors."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.models.styletts2.architecture import MEL_HOP, Architecture
from tenuto.models.styletts2.convert.names import with_our_names
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.validation import validated
from tenuto.weights.loading import assembled
from tenuto.weights.renaming import numbered

# The sizes that no tensor's shape gives away.
UNSHAPED = frozenset(
    ["dropout", "bert_heads", "bert_layers", "diffusion_heads", "diffusion_head_channels"]
) | {"upsample_rates", "residual_dilations", "istft_hop", "periods"}

_USUAL_HEAD_CHANNELS = 64
_USUAL_DILATIONS = (1, 3, 5)
# A size, and the layer and axis of the weight that shows it.
_SHOWN_BY = [
    ("symbol_rows", "bert.symbols", 0),
    ("symbol_rows", "aligner.speller.symbols", 0),
    ("symbol_rows", "text_encoder.symbols", 0),
    ("hidden_channels", "text_encoder.symbols", 1),
    ("style_channels", "decoder.input.first_norm", 1),
    ("style_encoder_channels", "style_encoder.input", 0),
    ("longest_duration", "predictor.duration_output", 0),
    ("bert_embedding_channels", "bert.symbols", 1),
    ("bert_channels", "bert.input", 0),
    ("bert_feed_forward_channels", "bert.layer.widen", 0),
    ("bert_positions", "bert.positions", 0),
    ("decoder_channels", "decoder.input.first", 0),
    ("decoder_text_channels", "decoder.text_reminder", 0),
    ("vocoder_channels", "decoder.blocks.3.first", 0),
    ("aligner_channels", "aligner.input", 0),
    ("aligner_embedding_channels", "aligner.speller.symbols", 1),
    ("pitch_channels", "pitch_extractor.input.first", 0),
    ("period_channels", "period_discriminator.judges.0.score", 1),
    ("spectrogram_channels", "spectrogram_discriminator.judges.0.score", 1),
    ("slm_features", "slm_discriminator.input", 1),
    ("slm_channels", "slm_discriminator.input", 0),
]
_COUNTED_BY = {
    "layers": "text_encoder.convs",
    "diffusion_layers": "diffusion.denoiser.layers",
    "aligner_layers": "aligner.blocks",
}


def flattened(modules: Mapping[Any, Any], source: object) -> dict[str, Tensor]:
    """The reference's state dicts under our names, with or without their `module.` prefixes."""
    flat: dict[str, Tensor] = {}
    for module, state in modules.items():
        if not isinstance(state, Mapping) or not all(isinstance(t, Tensor) for t in state.values()):
            raise InputError(f"{source}: {module!r} is not a module's tensors. Check the file.")
        for key, tensor in state.items():
            name = ".".join(part for part in f"{module}.{key}".split(".") if part != "module")
            # Older versions of transformers stored this range, which is no weight.
            if name != "bert.embeddings.position_ids":
                flat[name] = tensor
    for twin in [name for name in flat if name.startswith("diffusion.diffusion.net.")]:
        tensor = flat.pop(twin)
        other = flat.setdefault(twin.replace("diffusion.net", "unet"), tensor)
        if tensor.isfinite().all() and not torch.equal(other, tensor):
            raise InputError(f"{source}: its two copies of {twin} differ. Use another checkpoint.")
    return with_our_names(flat)


def sizes_of(tensors: Mapping[str, Tensor], known: Mapping[str, Any]) -> dict[str, Any]:
    """The sizes of the parts in `tensors`. Those that no shape shows are `known`, or as usual."""

    def size(layer: str, axis: int) -> int:
        for leaf in ("weight", "weight_v"):
            if (tensor := tensors.get(f"{layer}.{leaf}")) is not None and tensor.ndim > axis:
                return tensor.shape[axis]
        return 0

    each = partial(numbered, tensors)
    shown: dict[str, Any] = {key: n for key, layer, axis in _SHOWN_BY if (n := size(layer, axis))}
    shown |= {key: len(each(prefix)) for key, prefix in _COUNTED_BY.items() if each(prefix)}
    usual: dict[str, Any] = {}
    if channels := shown.get("bert_channels"):
        usual["bert_heads"] = max(channels // _USUAL_HEAD_CHANNELS, 1)
    if levels := each("decoder.vocoder.levels"):
        stacks, outputs = each(f"{levels[0]}.stacks"), size("decoder.vocoder.output", 0)
        shown["vocoder"] = "hifigan" if outputs == 1 else "istftnet"
        shown["upsample_kernels"] = [size(f"{level}.upsample", 2) for level in levels]
        shown["residual_kernels"] = [size(f"{stack}.0.first", 2) for stack in stacks]
        usual["upsample_rates"] = [kernel // 2 for kernel in shown["upsample_kernels"]]
        usual["residual_dilations"] = [_USUAL_DILATIONS[: len(each(stack))] for stack in stacks]
        if outputs > 1:
            shown["istft_size"] = outputs - 2
            usual["istft_hop"] = MEL_HOP // max(math.prod(usual["upsample_rates"]), 1)
    if inner := size("diffusion.denoiser.layers.0.query", 0):
        shown["multispeaker"] = bool(size("diffusion.denoiser.from_reference", 0))
        wide, narrow = (size("diffusion.denoiser.layers.0.widen", axis) for axis in (0, 1))
        shown["diffusion_widening"] = wide // max(narrow, 1)
        usual["diffusion_heads"] = heads = max(inner // _USUAL_HEAD_CHANNELS, 1)
        usual["diffusion_head_channels"] = inner // heads
    if periods := each("period_discriminator.judges"):
        usual["periods"] = Architecture().periods[: len(periods)]
    return usual | {key: known[key] for key in UNSHAPED & known.keys()} | shown


def spec_for(
    tensors: Mapping[str, Tensor], known: Mapping[str, Any], source: object, **fields: Any
) -> VoiceSpec:
    return validated(VoiceSpec, {**fields, "architecture": sizes_of(tensors, known)}, source)


def assemble(
    spec: VoiceSpec,
    tensors: Mapping[str, Tensor],
    source: object,
    needs: tuple[str, ...] = (),
    *,
    is_foreign: bool = False,
) -> StyleTts2:
    """A model in eval mode, with the parts that `tensors` holds.

    A foreign file may hold more than its own program loads, left from an earlier network.
    """
    held = {name.partition(".")[0] for name in tensors}
    if missing := [part for part in needs if part not in held]:
        raise InputError(f"{source}: lacks the parts {listed(missing)}. Give a whole checkpoint.")
    return assembled(partial(StyleTts2, spec), tensors, source, allow_extras=is_foreign)
