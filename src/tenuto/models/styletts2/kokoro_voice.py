"""Kokoro in use. It has no style encoders: a voice is a table of styles, by the text's length."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, listed
from tenuto.models.interface import Speech, SpeechRequest, Voice
from tenuto.models.styletts2 import speaking
from tenuto.models.styletts2.convert.kokoro_export import write_kokoro
from tenuto.models.styletts2.convert.kokoro_import import read_style_table
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import SpeechSettings
from tenuto.validation import validated
from tenuto.weights.hub import download

_USUAL_VOICE = "af_heart"
# A published voice's name begins with its language's letter and f or m.
_LANGUAGES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}


class KokoroVoice(Voice):
    """Voices are looked for in the folder `voices` near `path`, and in the hub `repository`."""

    def __init__(self, model: StyleTts2, path: Path, repository: str | None = None) -> None:
        self.model = model
        self._repository = repository
        self._suffix = ".bin" if path.suffix == ".onnx" else ".pt"
        folder = path.parent.parent if path.parent.name == "onnx" else path.parent
        files = sorted((folder / "voices").glob("*"))
        self._tables = {file.stem: file for file in files if file.suffix in (".bin", ".pt")}

    @property
    def language(self) -> str:
        return self.model.spec.language

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(self._tables)

    def _speak(self, request: SpeechRequest) -> Iterator[Speech]:
        if request.reference is not None:
            raise InputError("Kokoro cannot take a style from audio. Give --speaker VOICE.bin.")
        settings = validated(SpeechSettings, request.settings, "Settings")
        model, file = self.model.to(choose_device(self.device)), self._file_of(request.speaker)
        table = self._table(file).to(model.device)

        def by_length(text: Tensor, _: Tensor | None) -> Tensor:
            return table[None, min(text.shape[1] - 2, len(table)) - 1]

        language = model.spec.language
        if model.spec.spelling == "kokoro" and file.stem[1:3] in ("f_", "m_"):
            language = _LANGUAGES.get(file.stem[0], language)
        return speaking.speak(model, request, settings, request.language or language, by_length)

    def write(self, format: str, folder: Path, name: str) -> Path:
        if format != "kokoro":
            raise InputError(f"format: Kokoro has only the parts for kokoro, not for {format!r}.")
        tables = {speaker: self._table(file) for speaker, file in self._tables.items()}
        return write_kokoro(self.model, tables, folder, name)

    def _table(self, file: Path) -> Tensor:
        return read_style_table(file, 2 * self.model.spec.architecture.style_channels)

    def _file_of(self, speaker: str | None) -> Path:
        if speaker is None:
            alone = len(self._tables) == 1 and not self._repository
            speaker = self.speakers[0] if alone else _USUAL_VOICE
        if speaker in self._tables:
            return self._tables[speaker]
        if (path := Path(speaker)).suffix:
            is_a_name = path.name == speaker and path.suffix in (".bin", ".pt")
            if not is_a_name or path.exists():
                return path
            # The name of a published voice's file stands for that voice.
            return self._file_of(path.stem)
        fix = "Give the path of a voice file: --speaker VOICE.bin."
        if self._repository and speaker.isidentifier():
            return download(self._repository, f"voices/{speaker}{self._suffix}", fix=fix)
        choice = f"Choose from: {listed(self.speakers, 20)}." if self._tables else fix
        raise InputError(f"speaker: this model has no {speaker!r}. {choice}")
