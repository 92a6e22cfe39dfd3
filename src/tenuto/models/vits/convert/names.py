"""Our tensor names beside Piper's and Coqui's."""

from collections.abc import Callable

from tenuto.models.vits.networks.durations import SPLINES
from tenuto.models.vits.networks.flow import COUPLINGS
from tenuto.weights.renaming import Pairs, Renaming, under


def _norm(ours: str, theirs: str) -> Pairs:
    return under(ours, theirs, [(".weight", ".gamma"), (".bias", ".beta")])


_ATTENTION = [
    ("query", "conv_q"),
    ("key", "conv_k"),
    ("value", "conv_v"),
    ("output", "conv_o"),
    ("offset_keys", "emb_rel_k"),
    ("offset_values", "emb_rel_v"),
]
_TEXT_ENCODER = [
    ("embedding", "emb"),
    ("to_prior", "proj"),
    *under("layers.#.attention.", "encoder.attn_layers.#.", _ATTENTION),
    *under("layers.#.", "encoder.ffn_layers.#.", [("widen", "conv_1"), ("narrow", "conv_2")]),
    *_norm("layers.#.attention_norm", "encoder.norm_layers_1.#"),
    *_norm("layers.#.output_norm", "encoder.norm_layers_2.#"),
]
_AROUND_WAVENET = [
    ("input", "pre"),
    ("wavenet.gates", "enc.in_layers"),
    ("wavenet.mixers", "enc.res_skip_layers"),
    ("wavenet.from_speaker", "enc.cond_layer"),
]
_SEPARABLE_NET = [
    ("input", "pre"),
    ("output", "proj"),
    ("layers.#.along_time", "convs.convs_sep.#"),
    ("layers.#.across_channels", "convs.convs_1x1.#"),
    *_norm("layers.#.time_norm", "convs.norms_1.#"),
    *_norm("layers.#.channel_norm", "convs.norms_2.#"),
]


def _durations(theirs: str, affine: Pairs, spline_index: Callable[[int], int]) -> Pairs:
    ours, posterior = "durations.", "duration_posterior."
    first, *others = (f"{theirs}flows.{spline_index(index)}." for index in range(SPLINES))
    pairs = [
        (ours + "from_speaker", theirs + "cond"),
        *under(ours + "text_net.", theirs, _SEPARABLE_NET),
        *under(ours + "affine.", theirs + "flows.0.", affine),
        *under(posterior + "duration_net.", theirs + "post_", _SEPARABLE_NET),
        *under(posterior + "affine.", theirs + "post_flows.0.", affine),
        *under(posterior + "auxiliary_spline.net.", first, _SEPARABLE_NET),
    ]
    for index, name in enumerate(others):
        pairs += under(f"{ours}splines.{index}.net.", name, _SEPARABLE_NET)
    for index in range(SPLINES):
        name = f"{theirs}post_flows.{spline_index(index)}."
        pairs += under(f"{posterior}splines.{index}.net.", name, _SEPARABLE_NET)
    return pairs


def _common(
    text_encoder: str, posterior: str, decoder: str, discriminator: str, stride: int, paired: bool
) -> Pairs:
    in_decoder = [
        ("input", "conv_pre"),
        ("output", "conv_post"),
        ("upsamplers", "ups"),
        ("stacks.#.dilated", "resblocks.#.convs1" if paired else "resblocks.#.convs"),
        ("stacks.#.plain", "resblocks.#.convs2"),
    ]
    pairs = [
        ("speakers", "emb_g"),
        *under("text_encoder.", text_encoder, _TEXT_ENCODER),
        *under("posterior.", posterior, [*_AROUND_WAVENET, ("output", "proj")]),
        *under("decoder.", decoder, in_decoder),
        *under(
            "discriminator.judges.#.", discriminator, [("layers", "convs"), ("score", "conv_post")]
        ),
    ]
    for index in range(COUPLINGS):
        ours, theirs = f"flow.couplings.{index}.", f"flow.flows.{index * stride}."
        pairs += under(ours, theirs, [*_AROUND_WAVENET, ("output", "post")])
    return pairs


def piper_names(paired: bool) -> Renaming:
    """Piper counts the channel flip after each coupling as a layer, so its indices go by two."""
    return Renaming(
        [
            ("decoder.from_speaker", "dec.cond"),
            *_common("enc_p.", "enc_q.", "dec.", "discriminators.#.", 2, paired),
            *_durations("dp.", [("shift", "m"), ("log_scale", "logs")], lambda at: 2 * at + 1),
        ]
    )


def coqui_names(paired: bool) -> Renaming:
    modules = ("text_encoder.", "posterior_encoder.", "waveform_decoder.", "disc.nets.#.")
    affine = [("shift", "translation"), ("log_scale", "log_scale")]
    return Renaming(
        [
            ("decoder.from_speaker", "waveform_decoder.cond_layer"),
            *_common(*modules, 1, paired),
            *_durations("duration_predictor.", affine, lambda at: at + 1),
        ]
    )
