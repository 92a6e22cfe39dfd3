"""A VITS voice in use: speaking and exporting."""

import logging
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tenuto.audio.files import Samples
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, NothingToSpeakError, listed
from tenuto.models.interface import Reader, ReadingVoice, Speech, SpeechRequest
from tenuto.models.vits.convert.checking import Speaker, speaker_of
from tenuto.models.vits.convert.coqui_export import write_coqui
from tenuto.models.vits.convert.onnx_graph import speaker_of_graph, to_onnx
from tenuto.models.vits.convert.piper_export import write_piper
from tenuto.models.vits.networks.model import Vits
from tenuto.models.voices import pause, report_unknown_symbols, speaker_row
from tenuto.text.front_end import FrontEnd
from tenuto.text.languages import locale_of
from tenuto.text.lexicon import read_lexicon
from tenuto.text.splitting import split_long
from tenuto.validation import validated

logger = logging.getLogger(__name__)

# About 20 seconds. Voices train on less, and attention's cost grows with the square.
_MOST_SYMBOLS_AT_ONCE = 300
_WRITERS = {"piper": write_piper, "coqui": write_coqui}


class VitsVoice(ReadingVoice):
    def __init__(self, model: Vits) -> None:
        self.model = model
        self._graph: Speaker | None = None

    @property
    def language(self) -> str:
        return self.model.spec.front_end.language

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.model.spec.speakers

    def locale(self, speaker: str | None) -> str:
        return locale_of(self.language, self.model.spec.locale)

    def make_quick(self) -> None:
        """On a CPU, onnxruntime takes half of torch's time."""
        graph = to_onnx(self.model.cpu()).SerializeToString()
        self._graph = speaker_of_graph(graph, self.model.spec.front_end)

    def _reader(self, request: SpeechRequest) -> Reader:
        if request.reference is not None:
            raise InputError("A VITS voice takes no reference audio. Leave out --reference.")
        spec, speaker_id = self.model.spec, self._speaker_id(request.speaker)
        given = spec.sampling.model_dump() | dict(request.settings)
        lexicon = given.pop("lexicon", None)
        sampling = validated(type(spec.sampling), given, "Settings")
        language = request.language or spec.front_end.language
        front_end = spec.front_end.speaking(
            language, read_lexicon(None if lexicon is None else str(lexicon), language)
        )
        if self._graph is None:
            self.model.to(choose_device(self.device))

        def waveform_of(symbols: list[str], seed: int, index: int) -> Samples:
            if self._graph:
                return self._graph(symbols, speaker_id, sampling)
            with randomness.isolated(self.model.device, randomness.mixed(seed, index)):
                return speaker_of(self.model)(symbols, speaker_id, sampling)

        def speak(pieces: list[list[str]], seed: int) -> Iterator[Speech]:
            for index, symbols in enumerate(pieces):
                if index:
                    yield pause(spec.audio.sample_rate)
                yield Speech(waveform_of(symbols, seed, index), spec.audio.sample_rate)

        return lambda text, seed: speak(_speakable_pieces(text, front_end), seed)

    def write(self, format: str, folder: Path, name: str) -> Path:
        if format not in _WRITERS:
            raise InputError(f"format: a VITS voice exports to piper or coqui, not {format!r}.")
        # On the CPU, as its runtimes will: a GPU's TF32 would fail the check against them.
        path, difference = _WRITERS[format](self.model.cpu(), folder, name)
        logger.info("The export's waveform is within %.1e of the model's", difference)
        return path

    def _speaker_id(self, name: str | None) -> int:
        if name is None:
            return self.model.spec.default_speaker
        names = listed(self.speakers, 20)
        advice = f"Choose from: {names}." if self.speakers else "It has only one."
        return speaker_row(name, self.speakers, advice)


def _speakable_pieces(text: str, front_end: FrontEnd) -> list[list[str]]:
    sentences = front_end.sentences(text)
    unknown = front_end.unknown(symbol for sentence in sentences for symbol in sentence)
    sounds = [symbol for symbol in unknown if unicodedata.category(symbol[0])[0] not in "PZ"]
    report_unknown_symbols(unknown, sounds)
    kept = ([symbol for symbol in sentence if symbol not in unknown] for sentence in sentences)
    pieces = [
        piece
        for sentence in kept
        for piece in split_long(sentence, _MOST_SYMBOLS_AT_ONCE)
        if any(symbol.isalnum() for symbol in piece)
    ]
    if not pieces:
        raise NothingToSpeakError
    return pieces
