"""Kokoro from a model file, with the voice files beside it or on the hub."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from torch import Tensor

from tenuto.errors import InputError, listed
from tenuto.models.styletts2 import kokoro_hub, stock_voices
from tenuto.models.styletts2.convert.kokoro_formats import FORMATS, write_for_kokoro
from tenuto.models.styletts2.convert.kokoro_import import are_stock_weights
from tenuto.models.styletts2.convert.packs import files_in, holds_several
from tenuto.models.styletts2.kokoro_voice import GIVE_VOICES, KokoroVoice
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.text.languages import locale_of
from tenuto.weights.hub import download_once


class PublishedKokoro(KokoroVoice):
    """Voices are looked for near `path`, and in the hub `repository`. They are read when needed."""

    def __init__(self, model: StyleTts2, path: Path, repository: str | None = None) -> None:
        is_stock = repository in kokoro_hub.PUBLISHED or are_stock_weights(model.state_dict())
        super().__init__(model, {}, is_stock_model=is_stock)
        self._path, self._repository = path, repository
        self._suffix = ".bin" if path.suffix == ".onnx" else ".pt"

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(self._files)

    @property
    def offered_speakers(self) -> tuple[str, ...]:
        published = stock_voices.NAMES if self._repository in kokoro_hub.PUBLISHED else ()
        return tuple(sorted({*self._files, *filter(stock_voices.language_of, published)}))

    def locale(self, speaker: str | None) -> str:
        name = self._usual_speaker if speaker is None else Path(speaker).stem
        return locale_of(self._language_of(name))

    def write(self, format: str, folder: Path, name: str) -> Path:
        """With the model, also if it is the published one: this converts between the formats."""
        packs: Mapping[str, Tensor] = self._packs_nearby()
        # Only the kokoro package can do without a voice file.
        if format != "kokoro" and format in FORMATS:
            if self._repository:
                packs = self._starting_packs(self.language)
            elif not packs:
                raise InputError(f"{self._path}: has no voices. Put a folder `voices` beside it.")
        return write_for_kokoro(format, self.model, packs, folder, name)

    @cached_property
    def _files(self) -> dict[str, Path]:
        """By speaker: those in the folder `voices`, and those of kokoro-onnx's one voice file."""
        path = self._path
        folder = path.parent.parent if path.parent.name == "onnx" else path.parent
        beside = [path.with_name(f"{path.stem}.voices.npz"), *sorted(folder.glob("voices*.*"))]
        archives = [file for file in beside if holds_several(file)][:1]
        # In a folder of several exports, the packs in `voices` may be another model's.
        is_complete = archives and path.suffix == ".onnx"
        files = archives if is_complete else files_in(folder / "voices") or archives
        return {
            name: file
            for file in files
            for name in (self._read(file) if holds_several(file) else [file.stem])
        }

    def _packs_nearby(self) -> dict[str, Tensor]:
        files = dict.fromkeys(self._files.values())
        return {name: pack for file in files for name, pack in self._read(file).items()}

    def _starting_packs(self, language: str) -> Mapping[str, Tensor]:
        # Beside a file from the hub lie only the voices that happen to have been downloaded.
        if self._repository:
            names = kokoro_hub.voice_names(self._repository, self._suffix, GIVE_VOICES)
            files = [
                self._download(n, GIVE_VOICES) for n in stock_voices.suited_to(language, names)
            ]
        else:
            files = list(dict.fromkeys(self._files.values()))
        if not files:
            raise InputError(f"{self._repository or self._path}: has no voices. {GIVE_VOICES}")
        return self._read_suited(files, language)

    def _chosen(self, speaker: str | None) -> tuple[Tensor, str]:
        name, pack = self._named_pack(speaker)
        return pack, self._language_of(name)

    def _language_of(self, name: str) -> str:
        follows_names = self.model.spec.spelling != "espeak"
        return (follows_names and stock_voices.language_of(name)) or self.language

    @property
    def _usual_speaker(self) -> str:
        if len(self._files) == 1 and not self._repository:
            return self.speakers[0]
        return self._path.stem if self._path.stem in self._files else stock_voices.USUAL_VOICE

    def _named_pack(self, speaker: str | None) -> tuple[str, Tensor]:
        speaker = self._usual_speaker if speaker is None else speaker
        if speaker in self._files:
            return speaker, self._read(self._files[speaker])[speaker]
        if (path := Path(speaker)).suffix:
            is_a_name = path.name == speaker and path.suffix in (".bin", ".pt")
            if not is_a_name or path.exists():
                return path.stem, self._pack_in(path)
            # The name of a published voice's file stands for that voice.
            return self._named_pack(path.stem)
        fix = "Give the path of a voice file: --speaker VOICE.bin."
        if self._repository and speaker.isidentifier():
            return speaker, self._pack_in(self._download(speaker, fix))
        choice = f"Choose from: {listed(self.speakers, 20)}." if self._files else fix
        raise InputError(f"speaker: this model has no {speaker!r}. {choice}")

    def _download(self, name: str, fix: str) -> Path:
        assert self._repository
        return download_once(self._repository, f"voices/{name}{self._suffix}", fix=fix)
