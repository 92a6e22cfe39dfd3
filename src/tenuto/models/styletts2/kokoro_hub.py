"""Kokoro's repositories on the hub, and others that are laid out like them."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from tenuto.errors import InputError, listed
from tenuto.models.styletts2 import stock_voices
from tenuto.weights.hub import list_files

USUAL_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
GRAPH = "onnx/model.onnx"
PUBLISHED = {"hexgrad/Kokoro-82M": "kokoro-v1_0.pth", USUAL_REPOSITORY: GRAPH}


def model_file(repository: str, fix: str) -> str:
    if repository in PUBLISHED:
        return PUBLISHED[repository]
    files = list_files(repository, fix=fix)
    found = [file for file in files if file.endswith(".pth") and "/" not in file]
    if GRAPH in files:
        return GRAPH
    if len(found) != 1:
        problem = f"several models ({listed(found)})" if found else f"no {GRAPH} and no .pth file"
        raise InputError(f"kokoro:{repository}: has {problem}. {fix}")
    return found[0]


def voice_names(repository: str, suffix: str, fix: str) -> Sequence[str]:
    if repository in PUBLISHED:
        return stock_voices.NAMES
    files = map(PurePosixPath, list_files(repository, fix=fix))
    return [file.stem for file in files if (str(file.parent), file.suffix) == ("voices", suffix)]
