"""Piper's published voices, by name."""

import re
from pathlib import Path

from huggingface_hub import hf_hub_download

from tenuto.errors import InputError

_REPOSITORY = "rhasspy/piper-voices"
_NAME = re.compile(r"(?P<locale>(?P<family>[a-z]{2,3})_[A-Z]{2})-(?P<voice>\w+)-(?P<quality>\w+)")


def download_piper_voice(name: str) -> Path:
    """The voice's ONNX file in the Hugging Face cache, with its config beside it."""
    parts = _NAME.fullmatch(name)
    if not parts:
        raise InputError(f"piper:{name} is not a voice's name. Write piper:en_US-ljspeech-medium.")
    stem = "/".join([*parts.group("family", "locale", "voice", "quality"), name])
    try:
        config = Path(hf_hub_download(_REPOSITORY, stem + ".onnx.json"))
        # The config's folder is named after its commit; the model must come from the same one.
        revision = config.parents[4].name
        return Path(hf_hub_download(_REPOSITORY, stem + ".onnx", revision=revision))
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"piper:{name} could not be downloaded ({reason}). Check the name at "
            f"huggingface.co/{_REPOSITORY}, or give the path of an .onnx file."
        ) from error
