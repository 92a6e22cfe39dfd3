"""Kokoro in use. It has no style encoders: a voice is a pack of styles, by the text's length."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from torch import Tensor

from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, listed
from tenuto.models.clips import UNNAMED_SPEAKER
from tenuto.models.interface import Reader, ReadingVoice, SpeechRequest
from tenuto.models.styletts2 import speaking, stock_voices
from tenuto.models.styletts2.convert.kokoro_formats import write_for_kokoro
from tenuto.models.styletts2.convert.packs import SUFFIXES, files_in, read_packs, with_rows
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import SpeechSettings
from tenuto.models.voices import speaker_row
from tenuto.validation import validated

GIVE_VOICES = "Give a folder of Kokoro's voice files, such as af_heart.bin: --set voices=FOLDER."


class KokoroVoice(ReadingVoice):
    """`packs`: by speaker, [rows, 2 x style channels], where row n - 1 suits n symbols.

    With `is_stock_model` the weights are the published ones, which every Kokoro app has already.
    """

    model_name = "kokoro"

    def __init__(
        self, model: StyleTts2, packs: Mapping[str, Tensor], *, is_stock_model: bool
    ) -> None:
        self.model, self.packs, self.is_stock_model = model, packs, is_stock_model

    @property
    def language(self) -> str:
        return self.model.spec.language

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(self.packs) if len(self.packs) > 1 else ()

    def stock_packs(self, language: str, folder: Path | None) -> dict[str, Tensor]:
        """The packs that a fine-tune may start from, each [most symbols, 2 x style channels].

        `folder` holds voice files, or is one. Published voices of other languages are left out.
        """
        if folder is None:
            packs = self._starting_packs(language)
        else:
            files = [folder] if folder.is_file() else files_in(folder)
            if not (files := files or files_in(folder / "voices")):
                problem = "has no .bin, .pt or .npz file" if folder.exists() else "does not exist"
                raise InputError(f"voices: {folder} {problem}. {GIVE_VOICES}")
            packs = self._read_suited(files, language)
        return {name: with_rows(each, self.model.spec.most_symbols) for name, each in packs.items()}

    def write(self, format: str, folder: Path, name: str) -> Path:
        packs = self.packs
        if list(packs) == [UNNAMED_SPEAKER]:
            packs = {name: packs[UNNAMED_SPEAKER]}
        return write_for_kokoro(
            format, self.model, packs, folder, name, only_voices=self.is_stock_model
        )

    def _reader(self, request: SpeechRequest) -> Reader:
        if request.reference is not None:
            raise InputError("Kokoro cannot take a style from audio. Give --speaker VOICE.bin.")
        settings = validated(SpeechSettings, request.settings, "Settings")
        model = self.model.to(choose_device(self.device))
        pack, language = self._chosen(request.speaker)
        pack = pack.to(model.device)

        def by_length(text: Tensor, _: Tensor | None) -> Tensor:
            return pack[None, min(text.shape[1] - 2, len(pack)) - 1]

        return speaking.reader(model, settings, request.language or language, by_length)

    def _chosen(self, speaker: str | None) -> tuple[Tensor, str]:
        """A speaker's pack and language."""
        names = list(self.packs)
        if speaker and speaker not in names and Path(speaker).suffix.lower() in SUFFIXES:
            return self._pack_in(Path(speaker)), self.language
        advice = f"Choose from: {listed(names, 20)}." if self.speakers else "Leave it out."
        row = 0 if speaker is None else speaker_row(speaker, names, advice)
        return self.packs[names[row]], self.language

    def _starting_packs(self, language: str) -> Mapping[str, Tensor]:
        return self.packs

    def _read(self, file: Path, setting: str = "speaker") -> dict[str, Tensor]:
        return read_packs(file, 2 * self.model.spec.architecture.style_channels, setting)

    def _read_suited(self, files: Iterable[Path], language: str) -> dict[str, Tensor]:
        packs = {name: pack for file in files for name, pack in self._read(file, "voices").items()}
        return {name: packs[name] for name in stock_voices.suited_to(language, packs)}

    def _pack_in(self, file: Path) -> Tensor:
        first, *others = (packs := self._read(file)).values()
        if others:
            raise InputError(
                f"speaker: {file} holds several voices ({listed(list(packs))}). "
                "Put it in a folder `voices` beside the model, and give a voice's name."
            )
        return first
