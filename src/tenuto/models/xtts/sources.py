"""Opening an XTTS voice, wherever it comes from."""

from functools import partial
from pathlib import Path

from tenuto.engine import Checkpoint
from tenuto.errors import InputError, listed
from tenuto.files import read_json_object
from tenuto.models.interface import Source
from tenuto.models.xtts.convert import coqui_import
from tenuto.models.xtts.hub import PUBLISHED, download_model
from tenuto.models.xtts.networks.adapters import merged
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import VoiceSpec
from tenuto.models.xtts.voice import XttsVoice
from tenuto.validation import validated
from tenuto.weights.loading import assembled

_SIDE_FILES = (coqui_import.DVAE, coqui_import.MEL_STATS, coqui_import.SPEAKERS)


def open_foreign(source: Source) -> XttsVoice | None:
    if source.text.startswith("xtts:") or (source.text == PUBLISHED and not source.path.exists()):
        return _open_file(download_model(source.text.removeprefix("xtts:")))
    if source.path.is_dir():
        return _open_file(_model_in(source.path)) if _holds_xtts(source.path) else None
    if not coqui_import.is_xtts(source.torch_content):
        return None
    return XttsVoice(coqui_import.read_checkpoint(source.path, source.torch_content))


def _open_file(path: Path) -> XttsVoice:
    if voice := open_foreign(Source(str(path.absolute()))):
        return voice
    raise InputError(f"{path}: not an XTTS checkpoint. Download or copy it again.")


def _holds_xtts(folder: Path) -> bool:
    config = folder / coqui_import.CONFIG
    if config.is_file():
        return read_json_object(config).get("model") == "xtts"
    return all((folder / name).is_file() for name in (coqui_import.MODEL, coqui_import.VOCABULARY))


def _model_in(folder: Path) -> Path:
    names = [path.name for path in sorted(folder.glob("[!.]*.pth")) if path.name not in _SIDE_FILES]
    usual = [name for name in (coqui_import.MODEL, "best_model.pth") if name in names]
    if not usual and len(names) != 1:
        problem = f"several models ({listed(names)})" if names else f"no {coqui_import.MODEL}"
        raise InputError(f"{folder}: holds {problem}. Give the path of one.")
    return folder / (usual or names)[0]


def spec_of(checkpoint: Checkpoint) -> VoiceSpec:
    return validated(VoiceSpec, checkpoint.metadata["voice"], checkpoint.path)


def open_checkpoint(checkpoint: Checkpoint) -> XttsVoice:
    """A discriminator counts only once its stage has finished."""
    tensors = merged(checkpoint.weights())
    if "decoder" not in checkpoint.finished_stages:
        tensors = {name: t for name, t in tensors.items() if not name.startswith("discriminator.")}
    return XttsVoice(assembled(partial(Xtts, spec_of(checkpoint)), tensors, checkpoint.path))
