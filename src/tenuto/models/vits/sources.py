"""Opening a VITS voice, wherever it comes from."""

from pathlib import Path

from tenuto.engine import Checkpoint
from tenuto.errors import InputError, listed
from tenuto.models.interface import Source
from tenuto.models.vits.convert import coqui_import, piper_import
from tenuto.models.vits.convert.assembly import assemble, without_part
from tenuto.models.vits.hub import download_piper_voice
from tenuto.models.vits.networks.revoicer import LEARNER
from tenuto.models.vits.spec import VoiceSpec
from tenuto.models.vits.voice import VitsVoice
from tenuto.validation import validated

_SUFFIXES = (".onnx", ".ckpt", ".pth", ".pt", ".tar")


def open_foreign(source: Source) -> VitsVoice | None:
    if source.text.startswith("piper:"):
        name = source.text.removeprefix("piper:")
        return VitsVoice(piper_import.read_onnx(download_piper_voice(name)))
    if source.path.is_dir():
        only = _only_model_in(source.path)
        return open_foreign(Source(str(only))) if only and only.is_file() else None
    path, content = source.path, source.torch_content
    if path.suffix.lower() == ".onnx" and path.is_file():
        return VitsVoice(piper_import.read_onnx(path))
    if "state_dict" in content:
        return VitsVoice(piper_import.read_checkpoint(path, content))
    return VitsVoice(coqui_import.read_checkpoint(path, content)) if "model" in content else None


def _only_model_in(folder: Path) -> Path | None:
    found = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in _SUFFIXES
        and not path.name.startswith(("speaker", "language_ids", "."))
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
    weights, spec, left_out = checkpoint.weights(), spec_of(checkpoint), {*unready, LEARNER}
    tensors = {name: weights[name] for name in weights if name.partition(".")[0] not in left_out}
    if "harmonics" in unready:
        spec, tensors = without_part("harmonics", spec, tensors)
    if spec.architecture.revoicer_channels and not tensors["revoicer.usual_hz"].any():
        spec, tensors = without_part("revoicer", spec, tensors)
    return VitsVoice(assemble(spec, tensors, checkpoint.path))
