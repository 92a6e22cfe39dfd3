"""What the commands need from a model."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenuto.audio.pace import at_speed
from tenuto.data.starting_clips import StartingClips
from tenuto.errors import InputError, NonFiniteSpeechError
from tenuto.models.settings import choose_hardware
from tenuto.text.languages import locale_of
from tenuto.weights.pickles import read_torch_file

if TYPE_CHECKING:
    from tenuto.audio.files import Samples
    from tenuto.data.corpus import Clip, Corpus
    from tenuto.data.rules import ClipRules
    from tenuto.data.settings import DataSettings
    from tenuto.engine import Checkpoint, Recipe
    from tenuto.models.settings import RunSettings
    from tenuto.weights.licences import Licence

MAX_CHARACTERS = 100_000
SLOWEST, FASTEST = 0.25, 4.0


@dataclass(frozen=True)
class Speech:
    """`samples`: float32 [samples], between -1 and 1."""

    samples: Samples
    sample_rate: int

    @classmethod
    def joined(cls, pieces: Iterable[Speech]) -> Speech:
        held = list(pieces)
        return cls(np.concatenate([piece.samples for piece in held]), held[0].sample_rate)


# From a text and a seed to its speech. It refuses the text at once, and speaks as it is iterated.
Reader = Callable[[str, int], Iterator[Speech]]


def paced(pieces: Iterator[Speech], speed: float) -> Iterator[Speech]:
    """The models' own settings for pace are not proportional, since their frames are whole."""
    if speed == 1:
        yield from pieces
    elif first := next(pieces, None):
        samples = (piece.samples for piece in chain([first], pieces))
        for each in at_speed(samples, first.sample_rate, speed):
            yield Speech(each, first.sample_rate)


def check_text(text: str, most: int) -> None:
    if len(text) > most:
        raise InputError(f"The text has over {most:,} characters. Speak it in parts.")
    if found := re.search("[\0\ud800-\udfff]", text):
        before = text[max(found.start() - 30, 0) : found.start()]
        raise InputError(
            f"The text has a byte that is not UTF-8 text, after {before!r}. Type it again, or "
            "give its file with --file, which reads other encodings."
        )


def check_speed(speed: float) -> None:
    if not SLOWEST <= speed <= FASTEST:
        raise InputError(f"speed: {speed:g} is out of range. Give {SLOWEST:g} to {FASTEST:g}.")


@dataclass(frozen=True)
class SpeechRequest:
    """With `streaming`, the listener is waiting: short pieces, soon, are worth extra work."""

    text: str
    speaker: str | None
    reference: Path | None
    language: str | None
    seed: int
    settings: Mapping[str, Any]
    streaming: bool

    def __post_init__(self) -> None:
        check_text(self.text, MAX_CHARACTERS)
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed: {self.seed} is out of range. Give 0 to {2**32 - 1}.")


class Voice(ABC):
    """`device` is where it speaks: auto, cpu, cuda, cuda:N or mps.

    `stored_at` is its checkpoint's folder, if it was opened from one of Tenuto's own. `model_name`
    is set where one model opens the files of another, to that other's name.
    """

    device = "auto"
    stored_at: Path | None = None
    model_name: str | None = None

    @property
    @abstractmethod
    def language(self) -> str:
        """The code of the language that it speaks unless told otherwise."""

    @property
    @abstractmethod
    def speakers(self) -> tuple[str, ...]:
        """The names that `say` takes. A voice of one speaker may have none."""

    @property
    def offered_speakers(self) -> tuple[str, ...]:
        """Its `speakers`, and any that it would download."""
        return self.speakers

    def locale(self, speaker: str | None) -> str:
        """The language that a speaker speaks, as in en_US."""
        return locale_of(self.language)

    def make_quick(self) -> None:  # noqa: B027
        """Spend some seconds now to speak sooner later. Seeds may then no longer count."""

    def say(
        self,
        text: str,
        *,
        speaker: str | None = None,
        reference: str | Path | None = None,
        language: str | None = None,
        seed: int = 0,
        speed: float = 1,
        settings: Mapping[str, Any] | None = None,
    ) -> Speech:
        """At `speed` 2 it takes half the time. `settings` are the model's own."""
        check_speed(speed)
        path = None if reference is None else Path(reference)
        request = SpeechRequest(text, speaker, path, language, seed, settings or {}, False)
        return Speech.joined(paced(self.pieces(request), speed))

    def stream(
        self,
        text: str,
        *,
        speaker: str | None = None,
        reference: str | Path | None = None,
        language: str | None = None,
        seed: int = 0,
        speed: float = 1,
        settings: Mapping[str, Any] | None = None,
    ) -> Iterator[Speech]:
        """As `say`, in pieces to play one after another, each as soon as it is ready."""
        check_speed(speed)
        path = None if reference is None else Path(reference)
        request = SpeechRequest(text, speaker, path, language, seed, settings or {}, True)
        return paced(self.pieces(request), speed)

    def pieces(self, request: SpeechRequest) -> Iterator[Speech]:
        """What `say` joins and `stream` passes on."""
        yield from _finite(self._speak(request))

    def reader(self, request: SpeechRequest) -> Reader:
        """For many texts with the speaker and settings of `request`, whose own text is unused."""
        read = self._reader(request)
        return lambda text, seed: _finite(read(text, seed))

    def _reader(self, request: SpeechRequest) -> Reader:
        return lambda text, seed: self._speak(replace(request, text=text, seed=seed))

    @abstractmethod
    def _speak(self, request: SpeechRequest) -> Iterator[Speech]:
        """At least one piece. No gradient mode or random state may be held across a yield."""

    def write(self, format: str, folder: Path, name: str) -> Path:
        """Write a checked export into an empty folder, and return its main file."""
        raise InputError(f"format: this model has no export, to {format} or any other.")


class ReadingVoice(Voice):
    """A voice that does once what many texts share, and reads a text before it speaks any of it."""

    @abstractmethod
    def _reader(self, request: SpeechRequest) -> Reader: ...

    def _speak(self, request: SpeechRequest) -> Iterator[Speech]:
        return self._reader(request)(request.text, request.seed)


def _finite(pieces: Iterator[Speech]) -> Iterator[Speech]:
    for piece in pieces:
        if not np.isfinite(piece.samples).all():
            raise NonFiniteSpeechError(
                "The voice gives NaN or infinity in place of sound, so its training diverged. "
                "Take an earlier checkpoint (RUN/checkpoints/step-N), or train again with a "
                "lower learning_rate."
            )
        yield piece


@dataclass(frozen=True)
class Source:
    """A voice as the user named it. Every model is asked about it, but it is read only once."""

    text: str

    @property
    def path(self) -> Path:
        return Path(self.text)

    @cached_property
    def torch_content(self) -> Mapping[str, Any]:
        """What a torch checkpoint holds. Empty for any other kind of source."""
        is_torch = self.path.suffix.lower() in (".ckpt", ".pth", ".pt", ".tar", ".t7")
        return read_torch_file(self.path) if is_torch and self.path.is_file() else {}


@dataclass(frozen=True)
class TrainingRequest:
    """`given` is what the user set this time. A resumed run has a `checkpoint`, and `stored`.

    It also has its `starting_clips`, if it noted them.
    """

    data: Path
    given: Mapping[str, Any]
    base: Voice | None = None
    checkpoint: Checkpoint | None = None
    stored: Mapping[str, Any] | None = None
    starting_clips: StartingClips | None = None

    @cached_property
    def asked(self) -> dict[str, Any]:
        """What is `given`, with the device and the precision by name."""
        return {**self.given, **choose_hardware(self.given, self.stored or {})}


@dataclass(frozen=True)
class Plan:
    """`shown` are the clips whose texts each evaluation speaks, as `speech/1` and onwards.

    `voice` speaks with the weights that are being trained. It is None if the run's last stage
    does not shape speech. `main_loss` is the validation metric that says the most about that stage.
    With `learns_any_pitch`, a base far from the speaker's pitch is as good as a near one. The voice
    at the end of each of the `ranked_stages` can be the run's best, like any of the last stage.
    """

    recipe: Recipe
    settings: RunSettings
    corpus: Corpus
    shown: Sequence[Clip]
    voice: Callable[[], Voice] | None
    base_speaks: bool
    main_loss: str
    learns_any_pitch: bool = False
    ranked_stages: Sequence[str] = ()


@dataclass(frozen=True)
class PublishedBase:
    """`source` is its name for `--from`. A voice of a low sample rate limits what it can learn.

    One of another dialect than was asked for brings that dialect's phonemes.
    """

    source: str
    download_sample: Callable[[], Path]
    has_low_rate: bool = False
    is_other_dialect: bool = False


@dataclass(frozen=True)
class Family:
    """`open_foreign` returns None for a source that is not of this model.

    `read_foreign_config` gives the settings that another tool's `--config` file stands for, or
    None for a file of another kind. `clip_rules` gives what `plan_training` would screen the same
    request's data by, without building the model. `published_bases` lists those of a language.
    `licence_of` gives what is stated for a hub name or a file, or None.
    """

    name: str
    open_checkpoint: Callable[[Checkpoint], Voice]
    plan_training: Callable[[TrainingRequest], Plan]
    open_foreign: Callable[[Source], Voice | None] = lambda source: None
    read_foreign_config: Callable[[Path], dict[str, Any] | None] = lambda path: None
    clip_rules: Callable[[TrainingRequest], tuple[ClipRules, DataSettings]] | None = None
    published_bases: Callable[[str], list[PublishedBase]] | None = None
    licence_of: Callable[[str], Licence | None] = lambda source: None
