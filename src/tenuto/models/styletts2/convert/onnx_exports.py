"""Writing for Kokoro's ONNX runtimes. A pack is [most symbols, 2 x style channels].

Without a model, the files are for the published one.
"""

import json
import logging
import shutil
import zipfile
from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import onnx
import torch
from piper.phonemize_espeak import ESPEAK_DATA_DIR
from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.files import write_text
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.convert.graph_check import check_graph
from tenuto.models.styletts2.convert.kokoro_export import config_of
from tenuto.models.styletts2.convert.kokoro_graph import to_onnx
from tenuto.models.styletts2.convert.kokoro_onnx import CONFIG_KEY, SHERPA_ENDING
from tenuto.models.styletts2.convert.packs import write_raw
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.text.espeak import espeak_voice

logger = logging.getLogger(__name__)

# sherpa-onnx ends its process unless voices.bin has as many voices as its model says.
_SHERPA_MODEL, _SHERPA_VOICES = "kokoro-multi-lang-v1_0", 53


def write_kokoro_onnx(
    model: StyleTts2 | None, packs: Mapping[str, Tensor], folder: Path, stem: str
) -> Path:
    with zipfile.ZipFile(voices := folder / "voices.npz", "w") as archive:
        # numpy's savez would take a speaker named `file` for its own argument.
        for speaker, pack in packs.items():
            with archive.open(f"{speaker}.npy", "w") as entry:
                np.save(entry, pack[:, None].numpy())
            write_raw(pack, folder / f"{speaker}.bin")
    first, names = next(iter(packs)), listed(list(packs))
    if model is None:
        logger.info(
            "This voice is for the published model. Give the kokoro-onnx package its "
            "kokoro-v1.0.onnx with this voices.npz, which has %s. kokoro-js takes only its own "
            "voices' names, so copy %s.bin over one of them, such as voices/af_sky.bin.",
            names,
            first,
        )
        return voices
    path = write_graph(model, packs[first], folder / f"{stem}.onnx", {})
    logger.info("Give the kokoro-onnx package %s with voices.npz, which has %s.", path.name, names)
    return path


def write_sherpa(
    model: StyleTts2 | None, packs: Mapping[str, Tensor], folder: Path, stem: str
) -> Path:
    if model is None and len(packs) > _SHERPA_VOICES:
        raise InputError(
            f"format: sherpa-onnx's {_SHERPA_MODEL} has room for {_SHERPA_VOICES} voices, not "
            f"{len(packs)}. Train fewer speakers in a run, or train the weights too."
        )
    # It takes row n for n symbols.
    moved = (torch.cat([pack[:1], pack[:-1]]) for pack in packs.values())
    joined = torch.cat(list(islice(cycle(moved), len(packs) if model else _SHERPA_VOICES)))
    write_raw(joined, voices := folder / "voices.bin")
    ids = listed([f"{row} for {speaker}" for row, speaker in enumerate(packs)], 20)
    if model is None:
        logger.info(
            "This voice is for the published model. Give sherpa-onnx its %s, with this voices.bin "
            "in place of that model's own. The speaker id is %s.",
            _SHERPA_MODEL,
            ids,
        )
        return voices
    spec, first = model.spec, next(iter(packs.values()))
    metadata = {
        "model_type": "kokoro",
        # Version 2 would need a language or a lexicon from its user.
        "version": 1,
        "has_espeak": 1,
        "voice": espeak_voice(spec.language),
        "sample_rate": SAMPLE_RATE,
        "style_dim": f"{first.shape[0]},1,{first.shape[1]}",
        "n_speakers": len(packs),
        "speaker_names": ",".join(packs),
    }
    path = write_graph(model, first, folder / f"{stem}{SHERPA_ENDING}.onnx", metadata)
    # It ends its process on a symbol of several code points too.
    symbols = {s: row for s, row in spec.symbols.items() if len(s) == 1 and s.isprintable()}
    write_text(folder / "tokens.txt", "".join(f"{s} {row}\n" for s, row in symbols.items()))
    shutil.copytree(ESPEAK_DATA_DIR, folder / "espeak-ng-data")
    logger.info(
        "Give sherpa-onnx %s with voices.bin, tokens.txt and espeak-ng-data. The speaker id is %s.",
        path.name,
        ids,
    )
    return path


def write_graph(model: StyleTts2, pack: Tensor, path: Path, metadata: Mapping[str, object]) -> Path:
    """It is first run with `pack` [rows, 2 x style channels], and held against the model."""
    network = to_onnx(model)
    own = {CONFIG_KEY: json.dumps(config_of(model)), "language": model.spec.language}
    onnx.helper.set_model_props(network, own | {key: str(each) for key, each in metadata.items()})
    logger.debug("The graph is within %.1e of the model.", check_graph(model, network, pack))
    onnx.save(network, path)
    return path
