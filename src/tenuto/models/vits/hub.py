"""Piper's published voices, by name."""

import re
from pathlib import Path

from tenuto.errors import InputError
from tenuto.weights.hub import commit_of, download

_REPOSITORY = "rhasspy/piper-voices"
_NAME = re.compile(r"(?P<locale>(?P<family>[a-z]{2,3})_[A-Z]{2})-(?P<voice>\w+)-(?P<quality>\w+)")


def download_piper_voice(name: str) -> Path:
    """The voice's ONNX file in the Hugging Face cache, with its config beside it."""
    parts = _NAME.fullmatch(name)
    if not parts:
        raise InputError(f"piper:{name} is not a voice's name. Write piper:en_US-ljspeech-medium.")
    stem = "/".join([*parts.group("family", "locale", "voice", "quality"), name])
    fix = f"Check piper:{name} at huggingface.co/{_REPOSITORY}, or give the path of an .onnx file."
    config = download(_REPOSITORY, stem + ".onnx.json", fix=fix)
    return download(_REPOSITORY, stem + ".onnx", revision=commit_of(config, stem), fix=fix)
