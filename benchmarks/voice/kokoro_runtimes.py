"""Kokoro's runtimes. Each function yields samples and their rate, for each text."""

import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
PACK_SHAPE = (510, 1, 256)
# What sherpa-onnx's kokoro-multi-lang-v1_0 says of itself.
_SHERPA_SPEAKERS = 53
_SHERPA_METADATA = {
    "model_type": "kokoro",
    "version": "2",
    "has_espeak": "1",
    "voice": "en-us",
    "sample_rate": "24000",
    "style_dim": "510,1,256",
    "n_speakers": str(_SHERPA_SPEAKERS),
}


def threads():
    return int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())


def stock_graph():
    return hf_hub_download(REPOSITORY, "onnx/model.onnx")


def stock_vocabulary():
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    return json.loads(tokenizer.read_text(encoding="utf-8"))["model"]["vocab"]


def has_tagger():
    """Whether misaki, the kokoro package's English front end, can run. PyPI lacks its tagger."""
    return all(map(importlib.util.find_spec, ("spacy", "en_core_web_sm")))


def in_kokoro(texts, model, voice):
    import torch

    if not has_tagger():
        print("No en_core_web_sm: misaki reads every word as an unknown one.", file=sys.stderr)
        sys.modules["misaki.en"] = SimpleNamespace(MToken=None, G2P=_without_a_tagger)
    from kokoro import KModel, KPipeline

    files = {"model": model, "config": str(Path(model).with_name("config.json"))}
    network = KModel("hexgrad/Kokoro-82M", **({} if model == "stock" else files)).eval()
    pipeline = KPipeline("a", "hexgrad/Kokoro-82M", network)
    if not voice.endswith(".pt"):
        voice = torch.from_numpy(np.fromfile(voice, "<f4")).view(-1, *PACK_SHAPE[1:])
    torch.manual_seed(0)
    for text in texts:
        yield torch.cat([piece.audio for piece in pipeline(text, voice)]).numpy(), 24000


def _without_a_tagger(fallback, **_):
    """Stands in for misaki's dictionary, and gives the whole text to its espeak-ng fallback."""

    def read(text):
        token = SimpleNamespace(text=text, whitespace="")
        token.phonemes = fallback(token)[0]
        return token.phonemes, [token]

    return read


def in_kokoro_onnx(texts, model, voices, name=None):
    import onnxruntime
    from kokoro_onnx import Kokoro

    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(stock_graph() if model == "stock" else model, options)
    with tempfile.TemporaryDirectory() as scratch:
        with Path(voices).open("rb") as file:
            is_raw = file.read(2) != b"PK"
        if is_raw:
            packs = {Path(voices).stem: np.fromfile(voices, "<f4").reshape(-1, *PACK_SHAPE[1:])}
            np.savez(voices := Path(scratch, "voices.npz"), **packs)
        runtime = Kokoro.from_session(session, str(voices))
        if name is None and len(runtime.get_voices()) > 1:
            raise SystemExit(f"{voices}: add one of these names: {runtime.get_voices()}")
        language = session.get_modelmeta().custom_metadata_map.get("language", "en-us")
        for text in texts:
            yield runtime.create(text, name or runtime.get_voices()[0], lang=language)


def in_sherpa(texts, place, speaker=0):
    import sherpa_onnx

    place = Path(place)
    with tempfile.TemporaryDirectory() as scratch:
        voices = place / "voices.bin"
        if place.is_file():
            (voices := Path(scratch, "voices.bin")).write_bytes(
                place.read_bytes() * _SHERPA_SPEAKERS
            )
        # The folder may hold exports for other runtimes too.
        models = [*place.glob("*-sherpa.onnx")] or [*place.glob("model*.onnx")]
        if len(models) > 1:
            raise SystemExit(f"{place}: holds several models. Give a folder of one.")
        files = _files_beside(models[0]) if models else _published_for_sherpa(Path(scratch))
        kokoro = sherpa_onnx.OfflineTtsKokoroModelConfig(voices=str(voices), **files)
        config = sherpa_onnx.OfflineTtsModelConfig(kokoro=kokoro, num_threads=threads())
        runtime = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(config))
        for text in texts:
            spoken = runtime.generate(text, int(speaker))
            yield np.array(spoken.samples), spoken.sample_rate


def _files_beside(model):
    files = {
        "model": str(model),
        "tokens": str(model.with_name("tokens.txt")),
        "data_dir": str(model.with_name("espeak-ng-data")),
    }
    # The published models have several languages, and must be told one.
    return files | ({} if model.stem.endswith("-sherpa") else {"lang": "en-us"})


def _published_for_sherpa(folder):
    """The hub's graph of the published weights, described as sherpa-onnx describes its own."""
    import onnx
    from piper.phonemize_espeak import ESPEAK_DATA_DIR

    graph = onnx.load(stock_graph())
    onnx.helper.set_model_props(graph, _SHERPA_METADATA)
    onnx.save(graph, folder / "model.onnx")
    lines = "".join(f"{symbol} {row}\n" for symbol, row in stock_vocabulary().items())
    (folder / "tokens.txt").write_text(lines, encoding="utf-8")
    return _files_beside(folder / "model.onnx") | {"data_dir": str(ESPEAK_DATA_DIR)}


BY_NAME = {"kokoro": in_kokoro, "kokoro-onnx": in_kokoro_onnx, "sherpa-kokoro": in_sherpa}
