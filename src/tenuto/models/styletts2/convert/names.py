"""Our tensor names against the reference's, where the first component names the module."""

from collections.abc import Iterable, Mapping

from torch import Tensor

from tenuto.weights.loading import DIRECTION, MAGNITUDE
from tenuto.weights.renaming import Pairs, Renaming, numbered, under

_MOST_LAYERS = 64
_SPECTRAL_LEAVES = {"weight": "weight_orig", "left": "weight_u", "right": "weight_v"}


def _under(ours: str, theirs: str, pairs: Iterable[tuple[str, str]] = ()) -> Pairs:
    return [*under(f"{ours}.", f"{theirs}.", pairs), (ours, theirs)]


def _styled_block(ours: str, theirs: str) -> Pairs:
    norms = {"first_norm": "norm1.fc", "second_norm": "norm2.fc"}
    convs = {"first": "conv1", "second": "conv2", "bypass": "conv1x1", "stretch": "pool"}
    return _under(ours, theirs, (norms | convs).items())


def _snake_stack(ours: str, theirs: str) -> Pairs:
    pairs = []
    for word, number in (("first", 1), ("second", 2)):
        pairs += [
            (f"#.{word}_norm", f"adain{number}.#.fc"),
            (f"#.{word}_snake.frequency", f"alpha{number}.#"),
            (f"#.{word}", f"convs{number}.#"),
        ]
    return _under(ours, theirs, pairs)


def _decoder(levels: int, stacks: int) -> Pairs:
    vocoder = [
        ("source.mix", "m_source.l_linear"),
        ("levels.#.upsample", "ups.#"),
        ("levels.#.source_input", "noise_convs.#"),
        *_snake_stack("levels.#.source_stack", "noise_res.#"),
        ("snakes.#.frequency", "alphas.#"),
        ("output", "conv_post"),
    ]
    for flat in range(levels * stacks):
        level, stack = divmod(flat, stacks)
        vocoder += _snake_stack(f"levels.{level}.stacks.{stack}", f"resblocks.{flat}")
    return [
        ("pitch_input", "F0_conv"),
        ("energy_input", "N_conv"),
        ("text_reminder", "asr_res.0"),
        *_styled_block("input", "encode"),
        *_styled_block("blocks.#", "decode.#"),
        *_under("vocoder", "generator", vocoder),
    ]


_BERT_LAYER = {name: f"attention.{name}" for name in ("query", "key", "value")} | {
    "merge": "attention.dense",
    "attention_norm": "attention.LayerNorm",
    "widen": "ffn",
    "narrow": "ffn_output",
    "output_norm": "full_layer_layer_norm",
}
_BERT = [
    ("symbols", "embeddings.word_embeddings"),
    ("positions", "embeddings.position_embeddings"),
    ("segments", "embeddings.token_type_embeddings"),
    ("embedding_norm", "embeddings.LayerNorm"),
    ("input", "encoder.embedding_hidden_mapping_in"),
    *_under("layer", "encoder.albert_layer_groups.0.albert_layers.0", _BERT_LAYER.items()),
]
_TEXT_ENCODER = [
    ("symbols", "embedding"),
    ("convs.#", "cnn.#.0"),
    ("norms.#.weight", "cnn.#.1.gamma"),
    ("norms.#.bias", "cnn.#.1.beta"),
]
_PREDICTOR = [
    *((f"lstms.{n}", f"text_encoder.lstms.{2 * n}") for n in range(_MOST_LAYERS)),
    *((f"norms.{n}", f"text_encoder.lstms.{2 * n + 1}.fc") for n in range(_MOST_LAYERS)),
    ("duration_lstm", "lstm"),
    ("duration_output", "duration_proj.linear_layer"),
    ("curve_lstm", "shared"),
    *_styled_block("pitch.blocks.#", "F0.#"),
    *_styled_block("energy.blocks.#", "N.#"),
    ("pitch.output", "F0_proj"),
    ("energy.output", "N_proj"),
]
_STYLE_BLOCK = {"first": "conv1", "halve": "downsample_res.conv", "second": "conv2"}
_STYLE_CONVS = [("input", "shared.0"), ("summary", "shared.6")] + [
    (f"blocks.{block}.{ours}", f"shared.{block + 1}.{theirs}")
    for block in range(4)
    for ours, theirs in (_STYLE_BLOCK | {"bypass": "conv1x1"}).items()
]
_STYLE_ENCODER = [
    *(pair for conv in _STYLE_CONVS for pair in _under(*conv, _SPECTRAL_LEAVES.items())),
    ("output", "unshared"),
]
_DENOISER = [
    ("level_frequencies", "to_time.0.0.weights"),
    ("from_level", "to_time.0.1"),
    ("from_reference", "to_features.0"),
    ("condition.0", "to_mapping.0"),
    ("condition.1", "to_mapping.2"),
    ("no_text", "fixed_embedding.embedding"),
    ("layers.#.query", "blocks.#.attention.to_q"),
    ("layers.#.memory", "blocks.#.attention.to_kv"),
    ("layers.#.merge", "blocks.#.attention.attention.to_out"),
    ("layers.#.widen", "blocks.#.feed_forward.0"),
    ("layers.#.narrow", "blocks.#.feed_forward.2"),
    ("output", "to_out.1"),
]
_SPELLER = [
    ("symbols", "embedding"),
    ("cell", "decoder_rnn"),
    ("query", "attention_layer.query_layer.linear_layer"),
    ("key", "attention_layer.memory_layer.linear_layer"),
    ("score", "attention_layer.v.linear_layer"),
    ("location_filters", "attention_layer.location_layer.location_conv.conv"),
    ("location", "attention_layer.location_layer.location_dense.linear_layer"),
    ("merge", "project_to_hidden.0.linear_layer"),
    ("output", "project_to_n_symbols"),
]
_ALIGNER = [
    ("cosines", "to_mfcc.dct_mat"),
    ("input", "init_cnn.conv"),
    ("blocks.#.units.#.dilated", "cnns.#.0.blocks.#.0.conv"),
    ("blocks.#.units.#.norm", "cnns.#.0.blocks.#.2"),
    ("blocks.#.units.#.plain", "cnns.#.0.blocks.#.4.conv"),
    ("blocks.#.norm", "cnns.#.1"),
    ("narrow", "projection.conv"),
    ("ctc_head.0", "ctc_linear.0.linear_layer"),
    ("ctc_head.1", "ctc_linear.2.linear_layer"),
    *_under("speller", "asr_s2s", _SPELLER),
]
_CONV_PAIR = [("first", "0"), ("norm", "1"), ("second", "3")]
_PITCH_BLOCK = [("norm", "pre_conv.0"), ("bypass", "conv1by1"), *_under("pair", "conv", _CONV_PAIR)]
_PITCH_EXTRACTOR = [
    *_under("input", "conv_block", _CONV_PAIR),
    *(pair for n in range(3) for pair in _under(f"blocks.{n}", f"res_block{n + 1}", _PITCH_BLOCK)),
    ("norm", "pool_block.0"),
    ("lstm", "bilstm_classifier"),
    ("output", "classifier"),
    ("voicing.input", "detector_conv.0"),
    ("voicing.norm", "detector_conv.1"),
    ("voicing.lstm", "bilstm_detector"),
    ("voicing.output", "detector"),
]


def _discriminators(layers: str, score: str) -> Pairs:
    return _under("judges.#", "discriminators.#", [("layers", layers), ("score", score)])


def _renaming(levels: int, stacks: int, multispeaker: bool) -> Renaming:
    styled = ".fc" if multispeaker else ""
    denoiser = [
        ("layers.#.query_norm", f"blocks.#.attention.norm{styled}"),
        ("layers.#.memory_norm", f"blocks.#.attention.norm_context{styled}"),
        *_DENOISER,
    ]
    slm = [("input", "pre"), ("layers", "convs"), ("score", "conv_post")]
    return Renaming(
        [
            *_under("bert", "bert", _BERT),
            *_under("bert_projection", "bert_encoder"),
            *_under("predictor", "predictor", _PREDICTOR),
            *_under("text_encoder", "text_encoder", _TEXT_ENCODER),
            *_under("decoder", "decoder", _decoder(levels, stacks)),
            *_under("style_encoder", "style_encoder", _STYLE_ENCODER),
            *_under("prosody_encoder", "predictor_encoder", _STYLE_ENCODER),
            *_under("diffusion.denoiser", "diffusion.unet", denoiser),
            *_under("aligner", "text_aligner", _ALIGNER),
            *_under("pitch_extractor", "pitch_extractor", _PITCH_EXTRACTOR),
            *_under("period_discriminator", "mpd", _discriminators("convs", "conv_post")),
            *_under("spectrogram_discriminator", "msd", _discriminators("discriminators", "out")),
            *_under("slm_discriminator", "wd", slm),
        ]
    )


def with_our_names(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    levels = len(numbered(theirs, "decoder.generator.ups"))
    stacks = len(numbered(theirs, "decoder.generator.resblocks")) // max(levels, 1)
    names = _renaming(levels, stacks, "diffusion.unet.to_features.0.weight" in theirs)
    return {names.to_ours(name): tensor for name, tensor in theirs.items()}


def with_their_names(ours: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """A state dict for each of the reference's modules, without what it has no place for."""
    levels = len(numbered(ours, "decoder.vocoder.levels"))
    stacks = len(numbered(ours, "decoder.vocoder.levels.0.stacks"))
    names = _renaming(levels, stacks, "diffusion.denoiser.from_reference.weight" in ours)
    modules: dict[str, dict[str, Tensor]] = {}
    for name, tensor in ours.items():
        if name.startswith(("references.", "diffusion.sigma_data", "diffusion.estimates")):
            continue
        renamed = (
            names.to_theirs(name).replace(MAGNITUDE, "weight_g").replace(DIRECTION, "weight_v")
        )
        module, _, key = renamed.partition(".")
        modules.setdefault(module, {})[key] = tensor
        if module == "diffusion":
            # The reference holds the denoiser under two names.
            modules[module]["diffusion.net" + key.removeprefix("unet")] = tensor
    return modules
