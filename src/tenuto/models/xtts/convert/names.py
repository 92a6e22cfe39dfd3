"""Our tensors under the names and in the layouts of coqui-tts."""

import re
from collections.abc import Mapping

from torch import Tensor

from tenuto.models.xtts.networks.dvae import RESIDUAL_BLOCKS
from tenuto.models.xtts.networks.speaker_encoder import DEPTHS
from tenuto.weights.renaming import Pairs, Renaming


def _under(ours: str, theirs: str, pairs: str) -> Pairs:
    """`pairs` are written ours=theirs, with spaces between."""
    names = (pair.split("=") for pair in pairs.split())
    return [(f"{ours}.{a}".lstrip("."), f"{theirs}.{b}".lstrip(".")) for a, b in names]


_PROMPT, _SPEAKER = "gpt.prompt_encoder", "hifigan_decoder.speaker_encoder"
_GPT = [
    (f"{_PROMPT}.log_mel.scales", "mel_stats"),
    *_under(
        _PROMPT,
        "gpt.conditioning_encoder",
        "input=init blocks.#.output=attn.#.proj_out blocks=attn",
    ),
    *_under(_PROMPT, "gpt.conditioning_perceiver", "queries=latents norm.weight=norm.gamma"),
    *_under(
        f"{_PROMPT}.perceiver.#",
        "gpt.conditioning_perceiver.layers.#",
        "query=0.to_q key_value=0.to_kv attention_output=0.to_out expand=1.0 contract=1.2",
    ),
    *_under(
        "gpt.transformer.layers.#",
        "gpt.gpt.h.#",
        "attention_norm=ln_1 qkv=attn.c_attn attention_output=attn.c_proj "
        "feed_forward_norm=ln_2 expand=mlp.c_fc contract=mlp.c_proj",
    ),
    *_under(
        "gpt",
        "gpt",
        "transformer.norm=gpt.ln_f latent_norm=final_norm code_embedding=mel_embedding "
        "code_head=mel_head code_positions=mel_pos_embedding.emb "
        "text_positions=text_pos_embedding.emb",
    ),
]
_DECODER = _under(
    "decoder",
    "hifigan_decoder.waveform_decoder",
    "input=conv_pre from_speaker=cond_layer upsamplers=ups reminders=conds output=conv_post "
    "stacks.#.dilated=resblocks.#.convs1 stacks.#.plain=resblocks.#.convs2",
)
_SPEAKER_ENCODER = [
    *_under(
        "speaker_encoder",
        _SPEAKER,
        "emphasis=torch_spec.0.filter window=torch_spec.1.spectrogram.window "
        "filters=torch_spec.1.mel_scale.fb input=conv1 input_norm=bn1 pooling_input=attention.0 "
        "pooling_norm=attention.2 pooling_scores=attention.3 output=fc",
    ),
    *(
        pair
        for level in range(len(DEPTHS))
        for pair in _under(
            f"speaker_encoder.levels.{level}.#",
            f"{_SPEAKER}.layer{level + 1}.#",
            "first=conv1 first_norm=bn1 second=conv2 second_norm=bn2 squeeze=se.fc.0 "
            "excite=se.fc.2 shortcut=downsample",
        )
    ),
]
_DVAE = [
    *_under(
        "",
        "",
        "halvers.#=encoder.#.0 to_point=encoder.5 from_point=decoder.0 output=decoder.6 "
        "doublers.0=decoder.4.0.conv doublers.1=decoder.5.0.conv "
        "codebook.vectors=codebook.embed codebook.use=codebook.cluster_size",
    ),
    *(
        pair
        for side, first in (("encoder", 2), ("decoder", 1))
        for block in range(RESIDUAL_BLOCKS)
        for pair in _under(
            f"{side}.{block}", f"{side}.{first + block}.net", "first=0 second=2 output=4"
        )
    ),
]

MODEL_NAMES = Renaming([*_GPT, *_DECODER, *_SPEAKER_ENCODER])
DVAE_NAMES = Renaming(_DVAE)

_TRANSPOSED = re.compile(r"gpt\.gpt\.h\.\d+\.\w+\.c_\w+\.weight|.*\.mel_scale\.fb|codebook\.embed")


def _turned(their_name: str, tensor: Tensor) -> Tensor:
    return tensor.T if tensor.ndim == 2 and _TRANSPOSED.fullmatch(their_name) else tensor


def to_theirs(names: Renaming, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    renamed = {names.to_theirs(name): tensor for name, tensor in tensors.items()}
    return {name: _turned(name, tensor) for name, tensor in renamed.items()}


def to_ours(names: Renaming, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {names.to_ours(name): _turned(name, tensor) for name, tensor in tensors.items()}
