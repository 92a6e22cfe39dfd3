"""The voices of a server, under the names that its clients ask for."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from tenuto.audio.files import SUFFIXES
from tenuto.errors import InputError, listed
from tenuto.models.interface import Reader, Speech, SpeechRequest, Voice
from tenuto.terminal import doing, unlogged
from tenuto.text.languages import without_region
from tenuto.workflows.voices import load_voice, place_of, run_of


class UnknownVoiceError(InputError):
    """A client asked for a voice, a speaker or a language that is not served."""


@dataclass(frozen=True)
class ServedVoice:
    """A voice with one speaker chosen. Its other `speakers` are served as NAME/SPEAKER."""

    name: str
    speakers: tuple[str, ...]
    _voice: Voice
    _request: SpeechRequest
    _readers: dict[str, Reader] = field(default_factory=dict)

    @property
    def locale(self) -> str:
        return self._voice.locale(self._request.speaker)

    def reader(self) -> Reader:
        if self.name not in self._readers:
            self._readers[self.name] = self._voice.reader(self._request)
        return self._readers[self.name]

    def with_speaker(self, speaker: str) -> "ServedVoice":
        """Only by a listed name: a model would also take the path of a file."""
        if (speaker := unicodedata.normalize("NFC", speaker)) not in self.speakers:
            choice = (
                f"Choose from: {listed(self.speakers, 20)}." if self.speakers else "It has one."
            )
            raise UnknownVoiceError(f"{self.name} has no speaker {speaker[:80]!r}. {choice}")
        request = replace(self._request, speaker=speaker)
        return replace(self, name=f"{self.name}/{speaker}", speakers=(), _request=request)


class ServedVoices:
    """The first is the default. A source may end in @SPEAKER, or in @AUDIO to imitate."""

    def __init__(self, sources: Sequence[str | Path], settings: Mapping[str, Any]) -> None:
        if not sources:
            raise InputError("Give at least one voice to serve.")
        self.main: dict[str, ServedVoice] = {}
        opened: dict[str, Voice] = {}
        for source, choice in map(_parts, map(str, sources)):
            if source not in opened:
                opened[source] = load_voice(source)
                with doing(f"Making {source} ready"):
                    opened[source].make_quick()
            stem = _name_of(source, opened[source]) + (f"-{Path(choice).stem}" if choice else "")
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            name = next(each for each in names if each not in self.main)
            try:
                self.main[name] = _tried(name, opened[source], choice, settings)
            except InputError as error:
                is_about_who = re.search("--speaker|--reference", str(error))
                hint = " To serve, write VOICE@SPEAKER or VOICE@AUDIO." if is_about_who else ""
                raise InputError(f"{source}: {error}{hint}") from error
        self.all = dict(self.main)
        for voice in self.main.values():
            self.all |= {each.name: each for each in map(voice.with_speaker, voice.speakers)}

    def find(
        self, name: str | None = None, speaker: str | None = None, language: str | None = None
    ) -> ServedVoice:
        """`name` may also be a speaker's alone. Without one, the language chooses."""
        found = [*self.all.values()]
        if name:
            name = unicodedata.normalize("NFC", name).removeprefix("piper:")
            found = [self.all[name]] if name in self.all else self._of_speaker(name)
        elif speaker:
            found = self._of_speaker(speaker)
        if not found:
            raise UnknownVoiceError(
                f"There is no voice {(name or speaker or '')[:80]!r}. "
                f"Choose from: {listed([*self.all], 30)}."
            )
        if name and speaker and not found[0].name.endswith(f"/{speaker}"):
            found = [self.main[found[0].name.partition("/")[0]].with_speaker(speaker)]
        return _speaking(language, found) if language else found[0]

    def _of_speaker(self, speaker: str) -> list[ServedVoice]:
        return [each for name, each in self.all.items() if name.partition("/")[2] == speaker]


def _speaking(language: str, voices: list[ServedVoice]) -> ServedVoice:
    suited = [each for each in voices if without_region(each.locale) == without_region(language)]
    if not suited:
        spoken = listed(sorted({each.locale for each in voices}))
        raise UnknownVoiceError(f"No such voice speaks {language[:20]!r}, only {spoken}.")
    return min(suited, key=lambda each: each.locale.lower() != language.lower().replace("-", "_"))


def _parts(source: str) -> tuple[str, str]:
    """A folder's name may have an @ too."""
    cuts = [(source[: at.start()], source[at.end() :]) for at in re.finditer("@", source)]
    if not cuts or os.path.exists(source):  # noqa: PTH110
        return source, ""
    return next((cut for cut in cuts if os.path.exists(cut[0])), cuts[0])  # noqa: PTH110


def _name_of(source: str, voice: Voice) -> str:
    path = Path(source)
    if not path.exists():
        return source.removeprefix("piper:").rpartition("/")[2].replace(":", "-")
    path = Path(os.path.abspath(path))  # noqa: PTH100
    if (place := place_of(voice)) and run_of(path) != path:
        return f"{place[0].name}-step-{place[1]}"
    return unicodedata.normalize("NFC", path.name if path.is_dir() else path.stem)


def _tried(name: str, voice: Voice, choice: str, settings: Mapping[str, Any]) -> ServedVoice:
    """It speaks once, so that a fault shows at the start and the first client does not wait."""
    is_audio = choice not in voice.speakers and Path(choice).suffix.lower() in SUFFIXES
    speaker, audio = (None, Path(choice)) if is_audio else (choice or None, None)
    request = SpeechRequest("", speaker, audio, None, 0, settings, streaming=False)
    read = voice.reader(request)
    trial: Iterator[Speech] = iter(())
    # A voice that reads the letters of another script has no way to say this.
    with suppress(InputError), unlogged():
        trial = read("1, 2, 3.", 0)
    with doing(f"Trying {name}"):
        next(trial, None)
    speakers = () if choice else voice.offered_speakers
    return ServedVoice(name, speakers, voice, request, {name: read})
