"""Opening a VITS voice, wherever it comes from."""

from pathlib import Path

from tenuto.engine import Checkpoint
from tenuto.errors import InputError, listed
from tenuto.models.vits.convert import coqui_import, piper_import
from tenuto.models.vits.convert.assembly import assemble
from tenuto.models.vits.hub import download_piper_voice
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.voice import VitsVoice
from tenuto.validation import validated
from tenuto.weights.pickles import read_torch_file

_SUFFIXES = (".onnx", ".ckpt", ".pth", ".pt", ".tar")


def open_foreign(source: str) -> VitsVoice | None:
    if source.startswith("piper:"):
        return VitsVoice(
            piper_import.read_onnx(download_piper_voice(source.removeprefix("piper:")))
        )
    path = _only_model_in(Path(source)) if Path(source).is_dir() else Path(source)
    if path is None or not path.is_file() or path.suffix.lower() not in _SUFFIXES:
        return None
    if path.suffix.lower() == ".onnx":
        return VitsVoice(piper_import.read_onnx(path))
    content = read_torch_file(path)
    if "state_dict" in content:
        return VitsVoice(piper_import.read_checkpoint(path, content))
    return VitsVoice(coqui_import.read_checkpoint(path, content)) if "model" in content else None


def _only_model_in(folder: Path) -> Path | None:
    found = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(("speaker", "."))
    ]
    if len(found) > 1:
        names = listed([path.name for path in found])
        raise InputError(f"{folder}: holds several models ({names}). Give the path of one.")
    return found[0] if found else None


def spec_of(checkpoint: Checkpoint) -> VoiceSpec:
    return validated(VoiceSpec, checkpoint.metadata["voice"], checkpoint.path)


def open_checkpoint(checkpoint: Checkpoint) -> VitsVoice:
    """A part that was new in its run counts only once the stage that trains it has finished."""
    unready = {
        part
        for part, stage in checkpoint.metadata["ready_after"].items()
        if stage not in checkpoint.finished_stages
    }
    weights = checkpoint.weights()
    tensors = {name: weights[name] for name in weights if name.partition(".")[0] not in unready}
    return VitsVoice(assemble(spec_of(checkpoint), tensors, checkpoint.path))
