"""An XTTS voice in use: speaking and exporting."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, listed
from tenuto.models.interface import Reader, ReadingVoice, Speech, SpeechRequest
from tenuto.models.voices import pause, speaker_row
from tenuto.models.xtts.convert.coqui_export import write_coqui
from tenuto.models.xtts.networks.model import Identity, Xtts
from tenuto.models.xtts.spec import CODES_PER_SECOND, OUTPUT_RATE, Sampling
from tenuto.models.xtts.speech.decoding import decode
from tenuto.models.xtts.speech.generation import Generation, allowed_codes
from tenuto.models.xtts.speech.references import read_references
from tenuto.models.xtts.text.languages import LANGUAGES, language_tag
from tenuto.models.xtts.text.reading import Piece, pieces_to_speak, read_respellings, respelled
from tenuto.validation import validated

logger = logging.getLogger(__name__)

_FADE_SAMPLES = 240


class XttsVoice(ReadingVoice):
    def __init__(self, model: Xtts) -> None:
        self.model = model.eval()

    @property
    def language(self) -> str:
        return self.model.spec.language

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.model.spec.speakers

    def _reader(self, request: SpeechRequest) -> Reader:
        model, spec = self.model, self.model.spec
        given = spec.sampling.model_dump() | dict(request.settings)
        language = spec.language if request.language is None else language_tag(request.language)
        lexicon = read_respellings(given.pop("lexicon", None), language)
        sampling = validated(Sampling, given, "Settings")
        lexicon = (spec.lexicon if language == spec.language else {}) | lexicon
        for part in (model.gpt, model.decoder, model.speaker_encoder, model.speakers):
            part.to(choose_device(self.device))
        identity = self._identity(request, sampling)

        def read(text: str) -> list[Piece]:
            most, split = spec.architecture.most_tokens, sampling.split_sentences
            return pieces_to_speak(respelled(text, lexicon), language, spec.vocabulary, most, split)

        def speak(pieces: list[Piece], seed: int) -> Iterator[Speech]:
            for index, piece in enumerate(pieces):
                if index:
                    yield pause(OUTPUT_RATE)
                own = randomness.mixed(seed, index)
                for part in self._speak_piece(piece, identity, sampling, own, request.streaming):
                    yield Speech(part.cpu().numpy(), OUTPUT_RATE)

        return lambda text, seed: speak(read(text), seed)

    def _speak_piece(
        self, piece: Piece, identity: Identity, sampling: Sampling, seed: int, streaming: bool
    ) -> Iterator[Tensor]:
        model, limit = self.model, self.model.spec.architecture.most_codes
        most = int(min(allowed_codes(len(piece.text), sampling), limit))
        # What has been streamed cannot be taken back, and without chance nothing would change.
        retries = 0 if streaming or sampling.temperature == 0 else sampling.retries
        for attempt in range(1 + retries):
            run = Generation(
                model.gpt, identity.prompt, piece.tokens, sampling, most, seed + attempt
            )
            latents: Iterable[Tensor] = run if streaming else list(run)
            if run.stopped:
                break
        every = sampling.stream_codes if streaming else None
        for waveform in decode(model.decoder, latents, identity.vector, sampling.speed, every):
            if len(run.codes) == most < limit:
                waveform[-_FADE_SAMPLES:] *= torch.linspace(1, 0, _FADE_SAMPLES).to(waveform)
            yield waveform
        if not run.stopped:
            logger.warning(
                "Cut off after %.1f s, since the model did not stop: %r. Try another seed%s.",
                most / CODES_PER_SECOND / sampling.speed,
                piece.text[:60],
                ", or raise seconds_per_character" if most < limit else ", or a shorter text",
            )

    def _identity(self, request: SpeechRequest, sampling: Sampling) -> Identity:
        if request.reference is not None:
            if request.speaker is not None:
                raise InputError("Give either --speaker or --reference, not both.")
            return self.model.listen(read_references(request.reference), sampling)
        names = listed(self.speakers, 60)
        choice = "Give --reference AUDIO" + (f", or a --speaker of: {names}." if names else ".")
        name = self.model.spec.default_speaker if request.speaker is None else request.speaker
        if name is None:
            raise InputError(f"This voice needs someone to sound like. {choice}")
        speaker = self.speakers[speaker_row(name, self.speakers, choice)]
        return self.model.identity_of(speaker, sampling)

    def write(self, format: str, folder: Path, name: str) -> Path:
        if format != "xtts":
            raise InputError(f"format: an XTTS voice exports to xtts, not {format!r}.")
        path, difference = write_coqui(self.model.cpu(), folder)
        logger.info("The export's waveform is within %.1e of the model's", difference)
        spec = self.model.spec
        if added := [tag for tag in spec.vocabulary.languages if tag not in LANGUAGES]:
            logger.warning("coqui-tts loads this voice, but refuses text in %s.", listed(added))
        if spec.lexicon:
            logger.warning("coqui-tts has no lexicon. Respell those words in the text you give it.")
        return path
