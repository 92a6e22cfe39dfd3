"""A StyleTTS 2 voice in use: speaking and exporting."""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from tenuto.audio.files import AudioTooLongError, read_audio
from tenuto.engine.runtime.hardware import choose_device
from tenuto.errors import InputError, listed
from tenuto.models.interface import Reader, ReadingVoice, SpeechRequest
from tenuto.models.styletts2 import speaking
from tenuto.models.styletts2.architecture import MEL_HOP, SAMPLE_RATE
from tenuto.models.styletts2.convert.kokoro_export import require_kokoro_sizes
from tenuto.models.styletts2.convert.kokoro_formats import FORMATS, write_for_kokoro
from tenuto.models.styletts2.convert.reference_export import warn_of_limits, write_reference
from tenuto.models.styletts2.networks.model import StyleTts2
from tenuto.models.styletts2.networks.style_encoder import FEWEST_MEL_FRAMES
from tenuto.models.styletts2.spec import DiffusionSpeechSettings
from tenuto.models.styletts2.style_packs import sampled_packs
from tenuto.models.styletts2.styles import mixed_style
from tenuto.models.voices import speaker_row
from tenuto.validation import validated

_LONGEST_REFERENCE_SECONDS = 120
_SILENCE_DECIBELS = 30


class StyleTts2Voice(ReadingVoice):
    def __init__(self, model: StyleTts2) -> None:
        self.model = model

    @property
    def language(self) -> str:
        return self.model.spec.language

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.model.spec.speakers if len(self.model.spec.speakers) > 1 else ()

    def _reader(self, request: SpeechRequest) -> Reader:
        self._require_prosody()
        model, spec = self.model.to(choose_device(self.device)), self.model.spec
        settings = validated(DiffusionSpeechSettings, request.settings, "Settings")
        reference = self._reference(request.speaker, request.reference)
        about_diffusion = set(request.settings) - {"speed", "noise", "lexicon"}
        if about_diffusion and "diffusion" not in spec.learned:
            raise InputError(f"{min(about_diffusion)}: this voice has not learned style diffusion.")
        if reference is None and (mix := about_diffusion & {"alpha", "beta"}):
            raise InputError(f"{min(mix)}: there is no reference to mix with. Give --reference.")
        choice = partial(mixed_style, model, settings, reference)
        return speaking.reader(model, settings, request.language or spec.language, choice)

    def write(self, format: str, folder: Path, name: str) -> Path:
        if format == "styletts2":
            warn_of_limits(self.model)
            return write_reference(self.model, folder, name)
        if format not in FORMATS:
            raise InputError(
                "format: a StyleTTS 2 voice exports to styletts2, kokoro, kokoro-onnx or "
                f"sherpa-onnx, not {format!r}."
            )
        if format == "kokoro":
            require_kokoro_sizes(self.model.spec.architecture)
        self._require_prosody()
        references = {each or name: self._reference(each, None) for each in self.speakers or [None]}
        packs = sampled_packs(self.model, references)
        return write_for_kokoro(format, self.model, packs, folder, name)

    def _require_prosody(self) -> None:
        if "prosody" not in self.model.spec.learned:
            raise InputError(
                "This voice has not begun the second stage, so it cannot speak from text yet. "
                "Train on: tenuto train DATA --from VOICE --out NEW."
            )

    @torch.no_grad()
    def _reference(self, speaker: str | None, audio: Path | None) -> Tensor | None:
        model, names = self.model, self.model.spec.speakers
        if audio is not None and speaker is not None:
            raise InputError("--speaker and --reference both choose the voice. Give one of them.")
        if audio is not None:
            return model.style_of(model.mel(_read_reference(audio).to(model.device)[None]))
        advice = f"Choose from: {listed(names, 20)}." if self.speakers else "Leave it out."
        row = 0 if speaker is None else speaker_row(speaker, names, advice)
        if names:
            return model.style_of(model.references.mel_of(row))
        if model.spec.architecture.multispeaker:
            raise InputError("This model speaks in the voice of a clip. Give --reference AUDIO.")
        return None


def _read_reference(path: Path) -> Tensor:
    """[samples], without the silence at its ends."""
    try:
        samples = torch.from_numpy(read_audio(path, SAMPLE_RATE, _LONGEST_REFERENCE_SECONDS))
    except AudioTooLongError as error:
        raise InputError(
            f"{path}: {error}, over the limit of {_LONGEST_REFERENCE_SECONDS}. Give 3 to 10 s."
        ) from error
    power = F.avg_pool1d(samples.square()[None], 2048, 512, 1024)[0]
    loud = (power >= power.max() * 10 ** (-_SILENCE_DECIBELS / 10)).nonzero()[:, 0]
    speech = samples[512 * int(loud[0]) : 512 * (int(loud[-1]) + 1)]
    if len(speech) < FEWEST_MEL_FRAMES * MEL_HOP:
        raise InputError(
            f"{path}: has {len(speech) / SAMPLE_RATE:.1f} s of sound, too little for a style. "
            "Give 3 to 10 s of speech."
        )
    return speech
