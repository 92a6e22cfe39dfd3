"""From a request's text to speech, piece by piece. The caller chooses each piece's style."""

from collections.abc import Callable, Iterator

from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.errors import InputError
from tenuto.models.interface import Speech, SpeechRequest
from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.architecture import SAMPLE_RATE
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.spec import SpeechSettings
from tenuto.models.voices import report_unknown_symbols
from tenuto.text.lexicon import read_lexicon

# From PL-BERT's reading of a piece, and the style of the piece before it, to a style.
StyleChoice = Callable[[Tensor, Tensor | None], Tensor]


def speak(
    model: StyleTts2,
    request: SpeechRequest,
    settings: SpeechSettings,
    language: str,
    choose_style: StyleChoice,
) -> Iterator[Speech]:
    spec = model.spec
    lexicon = spec.lexicon | read_lexicon(settings.lexicon, language)
    written = symbols.transcribe(request.text, language, lexicon, spec.spelling)
    unknown = sorted(set(written) - spec.symbols.keys())
    report_unknown_symbols(unknown, [symbol for symbol in unknown if symbols.is_sound(symbol)])
    known = " ".join("".join(symbol for symbol in written if symbol not in unknown).split())
    pieces = list(symbols.pieces(known, spec.most_symbols))
    if not pieces:
        raise InputError("The text has nothing to speak. Give at least one word.")
    style: Tensor | None = None

    def following_on(text: Tensor) -> Tensor:
        return choose_style(text, style)

    for index, piece in enumerate(pieces):
        with randomness.isolated(model.device, randomness.mixed(request.seed, index)):
            spoken = model.speak(
                spec.encode(piece), following_on, speed=settings.speed, noise=settings.noise
            )
        style = spoken.style
        yield Speech(spoken.waveform.clamp(-1, 1).cpu().numpy(), SAMPLE_RATE)
