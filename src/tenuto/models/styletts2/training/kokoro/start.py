"""What a Kokoro run starts from: its base, its speech model, and a pack for each speaker."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from tenuto.audio.contour import PitchTracker
from tenuto.data.corpus import Clip
from tenuto.engine.runtime import randomness
from tenuto.engine.runtime.hardware import Hardware
from tenuto.errors import listed
from tenuto.models.clips import by_speaker, spread_over
from tenuto.models.styletts2 import presets
from tenuto.models.styletts2.architecture import Architecture
from tenuto.models.styletts2.kokoro_voice import KokoroVoice
from tenuto.models.styletts2.networks.model import KOKORO_PARTS, StyleTts2
from tenuto.models.styletts2.networks.speech_model import SpeechModel, load_speech_model
from tenuto.models.styletts2.spec import WAVLM, VoiceSpec
from tenuto.models.styletts2.training.kokoro.lessons import Lessons
from tenuto.models.styletts2.training.kokoro.pupil import Pupil
from tenuto.models.styletts2.training.kokoro.recordings import tracker_for, without_margins
from tenuto.models.styletts2.training.kokoro.settings import AUTO, KokoroSlmSettings
from tenuto.models.styletts2.training.kokoro.sketching import Sketcher
from tenuto.models.styletts2.training.kokoro.stock import hear_the_stock
from tenuto.models.styletts2.training.kokoro.studying import Student, Study
from tenuto.weights.hub import HubError, download_once

logger = logging.getLogger(__name__)

WAV2VEC2 = "facebook/wav2vec2-base-960h"

# A minute.
_FRAMES_HEARD = 2400
_TINY_VOICES = ("first", "second")


def tiny_base() -> KokoroVoice:
    return untrained_base(Architecture(**presets.defaults_from_preset("tiny")["architecture"]))


def untrained_base(sizes: Architecture) -> KokoroVoice:
    """Random weights and packs, the same each time, for trying every stage without a download."""
    spec = VoiceSpec(architecture=sizes, spelling="kokoro", learned=())
    # Kokoro's spelling needs one symbol that StyleTTS 2 lacks, which takes the row of a click.
    spec = spec.model_copy(update={"symbols": spec.symbols | {"ᵊ": spec.symbols["ǃ"]}})
    del spec.symbols["ǃ"]
    with randomness.isolated(torch.device("cpu"), 0):
        model = StyleTts2(spec, KOKORO_PARTS).eval()
        shape = spec.most_symbols, 2 * sizes.style_channels
        packs = {
            name: 0.1 * torch.randn(shape).cumsum(0) / shape[0] ** 0.5 for name in _TINY_VOICES
        }
    # So that it speaks at about a person's pitch and pace.
    model.predictor.get_parameter("pitch.output.bias").data.fill_(150)
    model.predictor.get_parameter("duration_output.bias").data.fill_(-3)
    return KokoroVoice(model, packs, is_stock_model=False)


def speech_model_name(asked: str) -> str:
    if asked != AUTO:
        return asked
    try:
        download_once(WAVLM, "config.json", fix="")
    except HubError as error:
        logger.warning("%s cannot be had (%s), so %s stands in.", WAVLM, error.reason, WAV2VEC2)
        return WAV2VEC2
    return WAVLM


def speech_model_of(settings: KokoroSlmSettings, hardware: Hardware) -> SpeechModel:
    model = load_speech_model(settings.model, settings.sample_rate, settings.layers)
    if hardware.precision == "bf16":
        model.keep_in_bf16()
    return model.to(hardware.device)


class Preparation:
    """Works out what Kokoro was published without. `base` is a digest of the pupil's weights."""

    def __init__(self, pupil: Pupil, hardware: Hardware, clips: Sequence[Clip], base: str) -> None:
        self._pupil, self._clips, self._base = pupil, clips, base
        self._clips_of = by_speaker(clips)
        self._sketcher = Sketcher(pupil.model, hardware)
        self._tracker_of = cache(self._tracker)

    @torch.no_grad()
    def choose_packs(self, packs: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> None:
        """A speaker who has a pack in `own` keeps it, and any other gets a blend of `packs`."""
        stock = hear_the_stock(self._sketcher, packs, self._base)
        for row, speaker in enumerate(self._pupil.model.spec.speakers):
            if speaker in own:
                self._pupil.packs.start[row] = own[speaker]
                continue
            hertz = self._tracker_of(speaker).usual_hz
            names = stock.nearest(hertz)
            logger.info("For a pitch of %.0f Hz, the nearest voices are %s", hertz, listed(names))
            self._pupil.packs.start[row] = torch.stack([packs[name] for name in names]).mean(dim=0)

    @torch.no_grad()
    def lessons(self, packs: Mapping[str, Tensor], earlier_base: str | None = None) -> Lessons:
        """`packs` show how the weights sound. A resume takes the studies of its `earlier_base`."""
        starts = dict(
            zip(self._pupil.model.spec.speakers, self._pupil.packs.start.cpu(), strict=True)
        )
        if earlier_base and not (kept := Lessons(self._clips, earlier_base, starts)).missing:
            return kept

        stock = cache(partial(hear_the_stock, self._sketcher, packs, self._base))

        def study(speaker: str, clips: Sequence[Clip]) -> Iterator[Study]:
            student = Student(self._sketcher, starts[speaker], self._tracker_of(speaker))
            return student.studies(clips, stock().sound_map)

        lessons = Lessons(self._clips, self._base, starts)
        lessons.complete(study)
        return lessons

    def calibrate(self, lessons: Lessons, speech_model: SpeechModel) -> None:
        def speech_in(clips: Sequence[Clip]) -> Iterator[Tensor]:
            for clip in spread_over(clips, _FRAMES_HEARD):
                yield lessons.collate([clip]).waveform.to(self._pupil.model.device)

        for row, speaker in enumerate(self._pupil.model.spec.speakers):
            self._pupil.calibration.measure_floor(row, speech_in(self._clips_of[speaker]))
        self._pupil.calibration.measure_states(
            speech_model, map(without_margins, speech_in(self._clips))
        )

    def _tracker(self, speaker: str) -> PitchTracker:
        return tracker_for(spread_over(self._clips_of[speaker], _FRAMES_HEARD))
