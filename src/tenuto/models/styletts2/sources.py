"""Opening a StyleTTS 2 or Kokoro voice, wherever it comes from."""

import re
from collections.abc import Iterator
from pathlib import Path

from tenuto.engine import Checkpoint
from tenuto.errors import InputError, listed
from tenuto.models.interface import Source, Speech, SpeechRequest, Voice
from tenuto.models.styletts2 import kokoro_hub, kokoro_licence
from tenuto.models.styletts2.convert import kokoro_import, kokoro_onnx, reference_import, utilities
from tenuto.models.styletts2.convert.assembly import assemble
from tenuto.models.styletts2.published_kokoro import PublishedKokoro
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.voice import StyleTts2Voice
from tenuto.validation import validated
from tenuto.weights.hub import commit_of, download, download_if_present
from tenuto.weights.licences import Freedom, Licence

_PUBLISHED = {
    "yl4579/StyleTTS2-LibriTTS": "Models/LibriTTS/epochs_2nd_00020.pth",
    "yl4579/StyleTTS2-LJSpeech": "Models/LJSpeech/epoch_2nd_00100.pth",
    **kokoro_hub.PUBLISHED,
}
_KOKORO = "kokoro"
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?P<file>(/\w[\w.-]*)*)")


class UtilityModels(Voice):
    """A base that is only PL-BERT, the aligner or the pitch extractor: `paths`, by part."""

    def __init__(self, paths: dict[str, Path]) -> None:
        self.paths = paths

    @property
    def language(self) -> str:
        return "en-us"

    @property
    def speakers(self) -> tuple[str, ...]:
        return ()

    def _speak(self, request: SpeechRequest) -> Iterator[Speech]:
        raise self._no_voice()

    def write(self, format: str, folder: Path, name: str) -> Path:
        raise self._no_voice()

    def _no_voice(self) -> InputError:
        where = listed([str(path) for path in self.paths.values()])
        return InputError(f"{where}: a utility model of StyleTTS 2, not a voice. Train --from it.")


def open_foreign(source: Source) -> Voice | None:
    kind, colon, name = source.text.partition(":")
    if colon and kind in ("styletts2", "kokoro"):
        if not Path(name).exists():
            return _from_hub(kind, name)
        if voice := _open_path(Source(name)):
            return voice
        raise InputError(f"{name}: not a model of StyleTTS 2 or Kokoro. Give its .pth or .onnx.")
    if source.text in _PUBLISHED and not source.path.exists():
        return _from_hub("kokoro" if "Kokoro" in source.text else "styletts2", source.text)
    if (voice := _open_path(source)) or source.text != _KOKORO:
        return voice
    return _from_hub(_KOKORO, kokoro_hub.USUAL_REPOSITORY)


def _open_path(source: Source, repository: str | None = None) -> Voice | None:
    path = source.path
    if path.is_dir():
        return _open_folder(path)
    if path.suffix.lower() == ".onnx" and path.is_file() and kokoro_onnx.is_kokoro_graph(path):
        return PublishedKokoro(kokoro_import.read_onnx(path), path, repository)
    content = source.torch_content
    if reference_import.is_checkpoint(content):
        return StyleTts2Voice(reference_import.read_checkpoint(path, content))
    if kokoro_import.is_checkpoint(content):
        return PublishedKokoro(kokoro_import.read_checkpoint(path, content), path, repository)
    part = utilities.utility_in(content)
    return UtilityModels({part: path}) if part else None


def _open_folder(folder: Path) -> Voice | None:
    """An export, a folder that the reference trained in, a copy of Kokoro, or Utils."""
    files = _models_in(folder)
    if len(files) == 1:
        return _open_path(Source(str(files[0])))
    if files and any(folder.glob("config*.yml")):
        names = listed([path.name for path in files])
        raise InputError(f"{folder}: holds several models ({names}). Give the path of one.")
    found = utilities.utilities_under(folder)
    return UtilityModels(found) if found else None


def _models_in(folder: Path) -> list[Path]:
    if (graph := folder / kokoro_hub.GRAPH).is_file():
        return [graph]
    graphs = [
        path
        for path in sorted(folder.glob("[!.]*.onnx"))
        if path.is_file() and not path.stem.endswith(kokoro_onnx.SHERPA_ENDING)
    ]
    return sorted(folder.glob("[!.]*.pth")) or list(filter(kokoro_onnx.is_kokoro_graph, graphs))


def _from_hub(kind: str, name: str) -> Voice:
    fix = (
        f"Give a file's path, {kind}:OWNER/REPOSITORY/FILE, or one of: {listed(list(_PUBLISHED))}."
    )
    found = _HUB_NAME.fullmatch(name)
    file = found and (found["file"][1:] or _PUBLISHED.get(found["repository"]))
    if found and not file and kind == _KOKORO:
        file = kokoro_hub.model_file(found["repository"], fix)
    if not found or not file:
        raise InputError(f"{kind}:{name}: no such file, and no known model on the hub. {fix}")
    repository = found["repository"]
    path = download(repository, file, fix=fix)
    _download_config(kind, repository, file, commit_of(path, file))
    if voice := _open_path(Source(str(path)), repository):
        return voice
    raise InputError(f"{kind}:{name}: {file} is not a model of StyleTTS 2 or Kokoro. {fix}")


def _download_config(kind: str, repository: str, file: str, revision: str) -> None:
    fix = f"Download {file} yourself, put its config beside it, and give its path."
    if kind == "kokoro":
        name = "tokenizer.json" if file.endswith(".onnx") else "config.json"
        download(repository, name, revision=revision, fix=fix)
        return
    usual, of_a_fine_tune = (
        Path(file).with_name(name).as_posix()
        for name in ("config.yml", reference_import.FINE_TUNING_CONFIG)
    )
    if repository not in _PUBLISHED and download_if_present(
        repository, of_a_fine_tune, revision=revision, fix=fix
    ):
        download_if_present(repository, usual, revision=revision, fix=fix)
    else:
        download(repository, usual, revision=revision, fix=fix)


def published_licence(source: str) -> Licence | None:
    """As the model's makers state it."""
    name = source.removeprefix("styletts2:").removeprefix("kokoro:")
    path = Path(name)
    files = _models_in(path) if path.is_dir() else [path]
    if len(files) == 1 and files[0].is_file():
        return kokoro_licence.of_file(files[0])
    found = _HUB_NAME.fullmatch(kokoro_hub.USUAL_REPOSITORY if source == _KOKORO else name)
    if not found:
        return None
    repository = found["repository"]
    if repository in kokoro_hub.PUBLISHED or (source.startswith("kokoro:") and not path.exists()):
        return kokoro_licence.of_repository(repository)
    if repository not in _PUBLISHED:
        return None
    terms = "tell listeners that the speech is synthesised, unless its speaker has consented"
    page = "github.com/yl4579/StyleTTS2"
    return Licence(base=repository, terms=terms, freedom=Freedom.CONDITIONS, stated_at=page)


def spec_of(checkpoint: Checkpoint) -> VoiceSpec:
    """The voice as its run began."""
    return validated(VoiceSpec, checkpoint.metadata["voice"], checkpoint.path)


def open_checkpoint(checkpoint: Checkpoint) -> StyleTts2Voice:
    spec, teaches = spec_of(checkpoint), checkpoint.metadata["teaches"]
    begun = list(teaches)[: len(checkpoint.finished_stages) + 1] if checkpoint.step else []
    spec = spec.having_learned({skill for stage in begun for skill in teaches[stage]})
    return StyleTts2Voice(assemble(spec, checkpoint.weights(), checkpoint.path))
