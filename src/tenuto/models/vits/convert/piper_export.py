"""Writing a voice for Piper, Home Assistant and sherpa-onnx."""

import logging
import re
import shutil
import unicodedata
from pathlib import Path
from typing import Any

import onnx
from piper.phonemize_espeak import ESPEAK_DATA_DIR

from tenuto.files import write_json, write_text
from tenuto.models.vits.convert.assembly import with_default_speaker_first
from tenuto.models.vits.convert.checking import check_export
from tenuto.models.vits.convert.onnx_graph import speaker_of_graph, to_onnx
from tenuto.models.vits.convert.piper_import import SPEC_KEY
from tenuto.models.vits.networks.model import Vits
from tenuto.models.vits.spec import VoiceSpec
from tenuto.text.cleaners import CLEANERS
from tenuto.text.espeak import espeak_voice
from tenuto.text.exported_lexicon import HAS_LEXICON, export_lexicon
from tenuto.text.front_end import FrontEnd
from tenuto.text.languages import locale_of

logger = logging.getLogger(__name__)


def write_piper(model: Vits, folder: Path, name: str) -> tuple[Path, float]:
    """Returns the ONNX file, and its largest difference from the model."""
    model = with_default_speaker_first(model)
    spec = model.spec
    # Hyphens separate the three parts of a Piper voice's name.
    middle = re.sub(r"\W+", "_", name).strip("_")[:100] or "voice"
    path = (
        folder / f"{locale_of(spec.front_end.language, spec.locale)}-{middle}-{_quality(spec)}.onnx"
    )
    network = to_onnx(model)
    onnx.helper.set_model_props(network, _sherpa_metadata(spec) | _own_metadata(spec))
    onnx.save(network, path)
    write_json(path.with_name(path.name + ".json"), _config(spec, path.stem))
    write_text(folder / "tokens.txt", _sherpa_tokens(spec.front_end))
    if spec.front_end.units == "phonemes":
        shutil.copytree(ESPEAK_DATA_DIR, folder / "espeak-ng-data")
    _warn_of_limits(spec.front_end)
    export_lexicon(spec.front_end.lexicon, folder, "Piper and sherpa-onnx")
    return path, check_export(model, speaker_of_graph(path, spec.front_end))


def _quality(spec: VoiceSpec) -> str:
    if spec.architecture.hidden_channels < 192:
        return "x_low"
    if spec.architecture.residual_pairs:
        return "high"
    return "medium" if spec.audio.sample_rate > 16000 else "low"


def _id_map(front_end: FrontEnd) -> dict[str, list[int]]:
    """Piper runs no cleaner, so what a cleaner does to single characters goes into the map."""
    id_map = front_end.piper_map()
    if front_end.cleaner:
        cleaner = CLEANERS[front_end.cleaner]
        changes = cleaner.substitutions(front_end.language)
        if cleaner.lowercases and front_end.units == "characters":
            changes |= {s.upper(): s for s in front_end.symbols if len(s.upper()) == 1}
        id_map |= {old: id_map[new] for old, new in changes.items() if new in front_end.symbols}
    return id_map


def _config(spec: VoiceSpec, stem: str) -> dict[str, Any]:
    front_end, locale = spec.front_end, locale_of(spec.front_end.language, spec.locale)
    family, _, region = locale.partition("_")
    several = len(spec.speakers) > 1
    return {
        # Home Assistant lists a custom voice by this entry, then looks for a file of that name.
        "dataset": stem,
        "audio": {"sample_rate": spec.audio.sample_rate, "quality": _quality(spec)},
        "espeak": {"voice": espeak_voice(front_end.language)},
        "language": {"code": locale, "family": family, "region": region},
        "inference": {
            "noise_scale": spec.sampling.noise,
            "length_scale": spec.sampling.length_scale,
            "noise_w": spec.sampling.duration_noise,
        },
        "phoneme_type": "espeak" if front_end.units == "phonemes" else "text",
        "phoneme_map": {},
        "phoneme_id_map": _id_map(front_end),
        "vowel_clusters": front_end.vowel_clusters,
        "hop_length": spec.audio.hop_size,
        "num_symbols": spec.embedding_rows,
        "num_speakers": max(len(spec.speakers), 1),
        "speaker_id_map": {name: row for row, name in enumerate(spec.speakers) if several},
        "default_speaker_id": spec.default_speaker,
    }


def _is_plain_piper(front_end: FrontEnd) -> bool:
    marks = (front_end.blank, front_end.start, front_end.end)
    return front_end.units == "phonemes" and front_end.dialect == "piper" and all(marks)


def _own_metadata(spec: VoiceSpec) -> dict[str, str]:
    """Without the lexicon: it may hold private names, and nobody would look for them here."""
    metadata = {SPEC_KEY: spec.model_dump_json(exclude={"front_end": {"lexicon"}})}
    return metadata | ({HAS_LEXICON: "1"} if spec.front_end.lexicon else {})


def _sherpa_metadata(spec: VoiceSpec) -> dict[str, str]:
    front_end = spec.front_end
    metadata: dict[str, object] = {
        "model_type": "vits",
        "comment": "piper" if _is_plain_piper(front_end) else "coqui",
        "language": front_end.language,
        "sample_rate": spec.audio.sample_rate,
        "n_speakers": max(len(spec.speakers), 1),
    }
    if front_end.units == "phonemes":
        metadata |= {"voice": espeak_voice(front_end.language), "has_espeak": 1}
    else:
        metadata["frontend"] = "characters"
    if not _is_plain_piper(front_end):
        marks = {"blank": front_end.blank, "bos": front_end.start, "eos": front_end.end}
        metadata |= {f"{role}_id": ids[0] if ids else 0 for role, ids in marks.items()}
        metadata |= {
            "add_blank": int(bool(front_end.blank)),
            "use_eos_bos": int(bool(front_end.start)),
            "pad_id": 0,
        }
    return {key: str(value) for key, value in metadata.items()}


def _sherpa_tokens(front_end: FrontEnd) -> str:
    """sherpa-onnx ends its process on a symbol of several code points, so those are left out."""
    return "".join(
        f"{symbol} {ids[0]}\n"
        for symbol, ids in _id_map(front_end).items()
        if len(symbol) == 1 and len(ids) == 1 and (symbol == " " or not symbol.isspace())
    )


def _warn_of_limits(front_end: FrontEnd) -> None:
    if front_end.units == "phonemes" and espeak_voice(front_end.language) == "ar":
        logger.warning("sherpa-onnx does not add Arabic vowel marks, as training did. Write them.")
    if front_end.vowel_clusters or any(len(ids) != 1 for ids in front_end.symbols.values()):
        logger.warning("sherpa-onnx cannot carry this voice's compound symbols. Use Piper.")
    if front_end.dialect == "coqui":
        composed = [s for s in front_end.symbols if not unicodedata.is_normalized("NFD", s)]
        logger.warning(
            "This voice was trained on Coqui's text rules, and Piper applies its own: it drops "
            "quotation marks and dashes from phonemes%s.",
            f", and takes apart {' '.join(composed)}" if composed else "",
        )
