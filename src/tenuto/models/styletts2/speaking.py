"""From a request's text to speech, piece by piece. The caller chooses each piece's style."""

from collections.abc import Callable, Iterator

from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.errors import NothingToSpeakError
from tenuto.models.interface import Reader, Speech
from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import SpeechSettings
from tenuto.models.voices import report_unknown_symbols
from tenuto.text.lexicon import read_lexicon

# From PL-BERT's reading of a piece, and the style of the piece before it, to a style.
StyleChoice = Callable[[Tensor, Tensor | None], Tensor]


def reader(
    model: StyleTts2, settings: SpeechSettings, language: str, choose_style: StyleChoice
) -> Reader:
    spec = model.spec
    lexicon = spec.lexicon | read_lexicon(settings.lexicon, language)

    def read(text: str) -> list[str]:
        written = symbols.transcribe(text, language, lexicon, spec.spelling)
        unknown = sorted(set(written) - spec.symbols.keys())
        report_unknown_symbols(unknown, [symbol for symbol in unknown if symbols.is_sound(symbol)])
        known = " ".join("".join(symbol for symbol in written if symbol not in unknown).split())
        if pieces := list(symbols.pieces(known, spec.most_symbols)):
            return pieces
        raise NothingToSpeakError

    def speak(pieces: list[str], seed: int) -> Iterator[Speech]:
        style: Tensor | None = None

        def following_on(text: Tensor) -> Tensor:
            return choose_style(text, style)

        for index, piece in enumerate(pieces):
            with randomness.isolated(model.device, randomness.mixed(seed, index)):
                spoken = model.speak(
                    spec.encode(piece), following_on, speed=settings.speed, noise=settings.noise
                )
            style = spoken.style
            yield Speech(spoken.waveform.clamp(-1, 1).cpu().numpy(), SAMPLE_RATE)

    return lambda text, seed: speak(read(text), seed)
