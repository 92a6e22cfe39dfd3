"""Building a model from tensors that already have our names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from tenuto.errors import InputError
from tenuto.models.vits.networks.model import TRAINING_PARTS, Vits
from tenuto.models.vits.spec import VoiceSpec
from tenuto.validation import describe
from tenuto.weights.loading import DIRECTION, assembled
from tenuto.weights.renaming import numbered

# Tables with a row for each speaker.
BY_SPEAKER = (
    "speakers.weight",
    "revoicer.predictors.speakers.weight",
    "revoicer.usual_hz",
    "revoicer.pitch_spread",
    "revoicer.usual_envelope",
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a missing or malformed entry of another tool's file as that file's fault."""
    advice = f"Check that it is {kind}, and that the model and its config belong together."
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)} {advice}") from error
    except KeyError as error:
        raise InputError(f"{path}: {error} is missing. {advice}") from error
    except (TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"{path}: an entry is malformed ({error}). {advice}") from error


def sizes_from_shapes(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The fields of `Architecture` that tensor shapes settle."""

    def shape(layer: str) -> torch.Size:
        names = [f"{layer}.{leaf}" for leaf in ("weight", "weight_v", DIRECTION)]
        return tensors[next((name for name in names if name in tensors), names[0])].shape

    each = partial(numbered, tensors)
    hidden = shape("text_encoder.embedding")[1]
    upsamplers, stacks = each("decoder.upsamplers"), each("decoder.stacks")
    sizes = {
        "hidden_channels": hidden,
        "latent_channels": shape("decoder.input")[1],
        "text_layers": len(each("text_encoder.layers")),
        "text_heads": hidden // tensors["text_encoder.layers.0.attention.offset_keys"].shape[2],
        "text_kernel": shape("text_encoder.layers.0.widen")[2],
        "text_feed_forward_channels": shape("text_encoder.layers.0.widen")[0],
        "duration_channels": shape("durations.text_net.input")[0],
        "flow_layers": len(each("flow.couplings.0.wavenet.gates")),
        "flow_kernel": shape("flow.couplings.0.wavenet.gates.0")[2],
        "decoder_channels": shape("decoder.input")[0],
        "upsample_kernels": [shape(layer)[2] for layer in upsamplers],
        "residual_kernels": [
            shape(f"{stack}.dilated.0")[2] for stack in stacks[: len(stacks) // len(upsamplers)]
        ],
        "residual_pairs": bool(each("decoder.stacks.0.plain")),
    }
    if (wavenet := shape("flow.couplings.0.input")[0]) != hidden:
        sizes["wavenet_channels"] = wavenet
    if "speakers.weight" in tensors:
        sizes["speaker_channels"] = shape("speakers")[1]
        sizes["durations_depend_on_speaker"] = "durations.from_speaker.weight" in tensors
    if gates := each("posterior.wavenet.gates"):
        sizes |= {"posterior_layers": len(gates), "posterior_kernel": shape(gates[0])[2]}
    if each("discriminator.judges"):
        sizes["discriminator_channels"] = shape("discriminator.judges.0.score")[1]
    return sizes


def speaker_names(ids: Mapping[str, int], tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    """A name for each row of the speaker table. A row without one is called by its number."""
    rows = len(tensors["speakers.weight"]) if "speakers.weight" in tensors else 0
    by_row = {row: str(name) for name, row in ids.items()}
    if rows and not by_row.keys() <= set(range(rows)):
        raise ValueError(f"a speaker's id lies beyond the model's {rows} speakers")
    return tuple(by_row.get(row, f"row-{row}" if by_row else str(row)) for row in range(rows))


def assemble(spec: VoiceSpec, tensors: Mapping[str, Tensor], source: object) -> Vits:
    """A model in eval mode, with the training parts that `tensors` holds."""
    return assembled(partial(Vits, spec), tensors, source)


def speaking_copy(model: Vits) -> Vits:
    """A copy on the CPU and in eval mode, with only the parts that speak."""
    silent = (*TRAINING_PARTS, "decoder", "harmonics") if model.is_revoiced else TRAINING_PARTS
    speaking = {n: t for n, t in model.state_dict().items() if not n.startswith(silent)}
    return assemble(model.spec, speaking, "The voice")


def with_default_speaker_first(model: Vits) -> Vits:
    """Runtimes that know of no default take row 0. Two rows swap, so the others keep their ids."""
    spec = model.spec
    if not spec.default_speaker:
        return model
    order = list(range(len(spec.speakers)))
    order[0], order[spec.default_speaker] = spec.default_speaker, 0
    tensors = {n: t[order] if n in BY_SPEAKER else t for n, t in model.state_dict().items()}
    changes = {"speakers": tuple(spec.speakers[row] for row in order), "default_speaker": 0}
    return assemble(spec.model_copy(update=changes), tensors, "The voice")


def without_part(
    part: str, spec: VoiceSpec, tensors: Mapping[str, Tensor]
) -> tuple[VoiceSpec, dict[str, Tensor]]:
    """A voice without its `harmonics` or its `revoicer`."""
    size = {"harmonics": "harmonics", "revoicer": "revoicer_channels"}[part]
    sizes = spec.architecture.model_copy(update={size: 0})
    others = {name: each for name, each in tensors.items() if name.partition(".")[0] != part}
    return spec.model_copy(update={"architecture": sizes}), others


def base_of(model: Vits) -> Vits:
    """A copy that speaks through the decoder, if the model still has one."""
    if not hasattr(model, "decoder"):
        return speaking_copy(model)
    return assemble(*without_part("revoicer", model.spec, model.state_dict()), "The base")
