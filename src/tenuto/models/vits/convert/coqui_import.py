"""Reading a Coqui VITS checkpoint with its `config.json`."""

import logging
import string
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from tenuto.errors import InputError
from tenuto.files import read_json_object
from tenuto.models.vits.convert.assembly import assemble, reading, sizes_from_shapes, speaker_names
from tenuto.models.vits.convert.coqui_language import LANGUAGES, with_language_folded
from tenuto.models.vits.convert.names import coqui_names
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import VoiceSpec
from tenuto.text.cleaners import CLEANERS
from tenuto.text.exported_lexicon import HAS_LEXICON, lexicon_beside
from tenuto.text.front_end import FrontEnd
from tenuto.weights.pickles import read_torch_file

logger = logging.getLogger(__name__)

# Where our own export lists the parts that it had to fill with random weights.
UNTRAINED_KEY = "tenuto_untrained_parts"

# Our field, then Coqui's, for what tensor shapes do not tell.
AUDIO_FIELDS = {
    "sample_rate": "sample_rate",
    "fft_size": "fft_size",
    "window_size": "win_length",
    "hop_size": "hop_length",
    "mel_bins": "num_mels",
    "mel_low_hz": "mel_fmin",
    "mel_high_hz": "mel_fmax",
}
SIZE_FIELDS = {
    "text_dropout": "dropout_p_text_encoder",
    "duration_dropout": "dropout_p_duration_predictor",
    "flow_dilation_growth": "dilation_rate_flow",
    "posterior_dilation_growth": "dilation_rate_posterior_encoder",
    "upsample_rates": "upsample_rates_decoder",
    "residual_dilations": "resblock_dilation_sizes_decoder",
    "discriminator_periods": "periods_multi_period_discriminator",
}
ALL_SIZE_FIELDS = SIZE_FIELDS | {
    "hidden_channels": "hidden_channels",
    "speaker_channels": "speaker_embedding_channels",
    "durations_depend_on_speaker": "condition_dp_on_speaker",
    "text_layers": "num_layers_text_encoder",
    "text_heads": "num_heads_text_encoder",
    "text_kernel": "kernel_size_text_encoder",
    "text_feed_forward_channels": "hidden_channels_ffn_text_encoder",
    "flow_layers": "num_layers_flow",
    "flow_kernel": "kernel_size_flow",
    "posterior_layers": "num_layers_posterior_encoder",
    "posterior_kernel": "kernel_size_posterior_encoder",
    "decoder_channels": "upsample_initial_channel_decoder",
    "upsample_kernels": "upsample_kernel_sizes_decoder",
    "residual_kernels": "resblock_kernel_sizes_decoder",
}
SAMPLING_FIELDS = {
    "noise": "inference_noise_scale",
    "duration_noise": "inference_noise_scale_dp",
    "length_scale": "length_scale",
}

MARKS = {"pad": "<PAD>", "eos": "<EOS>", "bos": "<BOS>", "blank": "<BLNK>"}

# The symbols that Coqui uses where a config's `characters` is null.
_DEFAULT_PHONEMES = (
    "abcdefhijklmnopqrstuvwxyzæçðøħŋœǀǁǂǃɐɑɒɓɔɕɖɗɘəɚɛɜɞɟɠɡɢɣɤɥɦɧɨ"
    "ɪɫɬɭɮɯɰɱɲɳɴɵɶɸɹɺɻɽɾʀʁʂʃʄʈʉʊʋʌʍʎʏʐʑʒʔʕʘʙʛʜʝʟʡʢʲˈˌːˑ˞\u0303βθχᵻⱱ"
)
_DEFAULT_PUNCTUATION = "!'(),-.:;? "

_UNSUPPORTED = (
    "use_d_vector_file",
    "encoder_sample_rate",
    "use_spectral_norm_disriminator",  # Coqui's spelling.
)


def read_checkpoint(path: Path, content: Mapping[str, Any]) -> Vits:
    config_path = path.with_name("config.json")
    if not config_path.is_file():
        raise InputError(f"{path}: its config is missing. Put it beside it, as config.json.")
    config = read_json_object(config_path)
    with reading(config_path, "a Coqui VITS config"):
        _refuse_unsupported(config_path, config)
        arguments = config["model_args"]
        names = coqui_names(paired=str(arguments["resblock_type_decoder"]) == "1")
    with reading(path, "a Coqui VITS checkpoint"):
        untrained = content.get(UNTRAINED_KEY, ())
        renamed = {names.to_ours(name): tensor for name, tensor in content["model"].items()}
        tensors = {n: tensor for n, tensor in renamed.items() if n.split(".")[0] not in untrained}
        if len(tensors.get(LANGUAGES, ())) > 1:
            raise InputError(
                f"{path}: has {len(tensors[LANGUAGES])} languages (use_language_embedding), and "
                "Tenuto's VITS has one. Use another base."
            )
        if LANGUAGES in tensors:
            tensors = with_language_folded(tensors)
        sizes = sizes_from_shapes(tensors)
        embedding_rows = len(tensors["text_encoder.embedding.weight"])
    with reading(config_path, "a Coqui VITS config"):
        sizes |= _pick(SIZE_FIELDS, arguments)
        used = 3 if sizes["residual_pairs"] else 2
        sizes["residual_dilations"] = [each[:used] for each in sizes["residual_dilations"]]
        ids = _speaker_ids(config_path, config) if "speakers.weight" in tensors else {}
        speakers = speaker_names(ids, tensors)
        spec = VoiceSpec.model_validate(
            {
                "audio": _pick(AUDIO_FIELDS, config["audio"]),
                "architecture": sizes,
                "front_end": front_end_of(_with_language(config_path, config), embedding_rows),
                "embedding_rows": embedding_rows,
                "speakers": speakers,
                "default_speaker": _first_real_speaker(ids) if speakers else 0,
                "sampling": {"duration_noise": 1.0} | _pick(SAMPLING_FIELDS, arguments),
            }
        )
    if HAS_LEXICON in content:
        spec = spec.with_lexicon(lexicon_beside(path, spec.front_end.language))
    return assemble(spec, tensors, path)


def _pick(fields: Mapping[str, str], section: Mapping[str, Any]) -> dict[str, Any]:
    return {ours: section[theirs] for ours, theirs in fields.items() if theirs in section}


def _refuse_unsupported(path: Path, config: Mapping[str, Any]) -> None:
    if config["model"] != "vits":
        raise InputError(f"{path}: its model is {config['model']!r}. Give a VITS checkpoint.")
    arguments = config["model_args"]
    refused = [name for name in _UNSUPPORTED if arguments.get(name)]
    if not arguments.get("use_sdp", True):
        refused.append("use_sdp: false")
    if config["use_phonemes"] and config.get("phonemizer") not in (None, "espeak"):
        refused.append(f"phonemizer: {config['phonemizer']}")
    if config.get("text_cleaner") not in (None, *CLEANERS):
        refused.append(f"text_cleaner: {config['text_cleaner']}")
    if refused:
        raise InputError(f"{path}: Tenuto's VITS has no {', '.join(refused)}. Use another base.")


def _vocabulary(table: Mapping[str, Any], class_name: str) -> tuple[list[str], dict[str, str]]:
    """Every row's symbol, in order, and the symbols that pad, end, start and separate."""
    if class_name == "VitsCharacters":
        letters = table["characters"] + (table.get("phonemes") or "")
        marks = {"pad": table["pad"], "blank": "<BLNK>"}
        return [marks["pad"], *table["punctuations"], *letters, marks["blank"]], marks
    if class_name not in ("IPAPhonemes", "Graphemes", "BaseCharacters"):
        raise ValueError(f"characters_class {class_name} is not supported")
    letters = (class_name == "IPAPhonemes" and table.get("phonemes")) or table["characters"]
    if table.get("is_unique", True):
        if not table.get("is_sorted", True):
            raise ValueError("is_unique without is_sorted leaves the ids to chance")
        letters = set(letters)
    marks = {role: table[role] for role in ("pad", "eos", "bos", "blank") if table.get(role)}
    ordered = sorted(letters) if table.get("is_sorted", True) else letters
    return [*marks.values(), *ordered, *table["punctuations"]], marks


def front_end_of(config: Mapping[str, Any], embedding_rows: int | None = None) -> FrontEnd:
    phonemes = config["use_phonemes"]
    table = config.get("characters") or {
        **MARKS,
        "characters": _DEFAULT_PHONEMES if phonemes else string.ascii_letters,
        "punctuations": _DEFAULT_PUNCTUATION,
        "is_unique": False,
    }
    class_path = table.get("characters_class") or ("IPAPhonemes" if phonemes else "Graphemes")
    rows, marks = _vocabulary(table, class_path.rpartition(".")[2])
    if embedding_rows not in (None, len(rows)):
        raise ValueError(f"`characters` gives {len(rows)} symbols, the model has {embedding_rows}")
    # A symbol that is listed twice keeps both rows, and the later one is used.
    ids = {symbol: (row,) for row, symbol in enumerate(rows)}
    blank = ids[marks.get("blank") or marks["pad"]] if config["add_blank"] else ()
    bounded = config.get("enable_eos_bos_chars")
    language = config.get("phoneme_language") or (config.get("languages") or ["en"])[0]
    return FrontEnd(
        dialect="coqui",
        units="phonemes" if phonemes else "characters",
        # Coqui reads a plain "en" as American, and espeak-ng as British.
        language="en-us" if language == "en" else language,
        cleaner=config.get("text_cleaner"),
        symbols={symbol: row for symbol, row in ids.items() if len(symbol) == 1},
        blank=blank,
        start=ids[marks["bos"]] if bounded else (),
        end=ids[marks["eos"]] if bounded else (),
    )


def languages_of(path: Path, config: Mapping[str, Any]) -> list[str]:
    """Those that a config names, in the places where Coqui looks for them."""
    embedded = config["model_args"].get("use_language_embedding")
    return list(
        (embedded and _ids_beside(path, config, "language_ids_file", ["language_ids.json"]))
        or config.get("languages")
        or sorted(filter(None, {each.get("language") for each in config.get("datasets") or ()}))
    )


def _with_language(path: Path, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model of letters needs no `phoneme_language`, so only its data may tell its language."""
    if config["use_phonemes"] and config.get("phoneme_language"):
        return config
    names = languages_of(path, config)
    return {**config, "phoneme_language": names[0]} if names else config


def _speaker_ids(config_path: Path, config: Mapping[str, Any]) -> dict[str, int]:
    if names := config.get("speakers"):
        return {name: row for row, name in enumerate(names)}
    usual = ["speakers.json", "speaker_ids.json", "speakers.pth"]
    if not (ids := _ids_beside(config_path, config, "speakers_file", usual)):
        logger.warning(
            "%s: no speakers file lies beside it, so speakers go by number.", config_path
        )
    return ids


def _ids_beside(
    config_path: Path, config: Mapping[str, Any], key: str, usual: Sequence[str]
) -> dict[str, int]:
    """The config's path is that of the machine it was trained on, so look beside it."""
    written = config["model_args"].get(key) or config.get(key) or ""
    for name in (PureWindowsPath(written).name, *usual):
        if (path := config_path.parent / name).is_file():
            return read_json_object(path) if path.suffix == ".json" else read_torch_file(path)
    return {}


def _first_real_speaker(ids: Mapping[str, int]) -> int:
    """A broken line in a dataset's list leaves a speaker without speech, as VCTK's first."""
    names = {row: str(name) for name, row in ids.items()}
    real = (row for row, name in names.items() if name.strip() and name.isprintable())
    return min(real, default=0)
