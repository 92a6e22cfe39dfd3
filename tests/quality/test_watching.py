"""The watch on pitch and voicing. A real run trains, while its speech is scripted by step."""

from itertools import repeat

import numpy as np
import pytest

import tenuto
from tenuto.audio.files import read_audio
from tenuto.engine import Callback
from tenuto.errors import TrainingFailedError
from tenuto.quality.judge import Utterance
from tenuto.workflows.trial import VoiceTrial
from tenuto.workflows.watching import PitchWatch, seconds_to_wait
from tests.quality.flaws import buzzing, whispered
from tests.quality.scripted import JUDGED, fine_tune, script_the_judge
from tests.support import QUICK, hum, summary

SOUND = np.concatenate([hum(0.3, hertz, 16000) for hertz in (120, 140, 160, 180)])
DRONE = hum(1, 86, 16000)
# From bf16, a rollback would first try a safer precision.
WATCHED = {"quality.watch": True, "evaluate_every": 100, "checkpoint_every": 1} | {
    "precision": "fp32"
}


def test_real_speech_passes_and_its_drone_whisper_and_silence_do_not(ljspeech):
    real = read_audio(ljspeech / "wavs/LJ001-0001.wav", 22050, 30)
    recordings = [Utterance("", read_audio(ljspeech / "wavs/LJ001-0003.wav", 16000, 30))]

    def collapse(*clips):
        def speak(texts):
            return [Utterance.of("", clips[at % len(clips)], 22050) for at in texts]

        return PitchWatch(recordings, range(8), speak).collapse()

    assert collapse(real) is None
    assert "drones on one note, at 86 Hz" in collapse(buzzing(real))
    assert "whispers" in collapse(whispered(real))
    assert "is silent (0%" in collapse(real * np.nan)
    assert collapse(buzzing(real)[:50_000], real, real) is None


def test_a_drone_that_jumps_to_an_overtone_is_no_sound_voice_to_go_back_to():
    def watch(*clips):
        return PitchWatch(
            [Utterance("", SOUND)], range(3), lambda texts: [Utterance("", clips[t]) for t in texts]
        )

    jumping = np.concatenate([hum(0.65, 94, 16000), hum(0.35, 250, 16000)])
    assert "drones on one note, at 94 Hz" in watch(jumping, jumping, jumping).collapse()
    lucky = watch(SOUND, DRONE, DRONE)
    assert lucky.collapse() is None
    assert "drones" in lucky.collapse(is_known_sound=False)


def test_looks_are_close_at_first_and_then_take_a_fortieth_of_the_time():
    waits = [seconds_to_wait(0.5, into_stage, 0.1) for into_stage in (0, 4, 8, 16, 32, 9000)]
    assert waits == pytest.approx([4, 4, 8, 16, 20, 20])


class Speaks(Callback):
    def __init__(self, monkeypatch, sound):
        def speak(_, texts):
            return (Utterance(text, sound(self.trainer.progress)) for text in texts)

        monkeypatch.setattr(VoiceTrial, "speak", speak)
        script_the_judge(monkeypatch, repeat(0.9))

    def on_run_start(self, trainer):
        self.trainer = trainer


@pytest.fixture
def train(dataset, tiny_run, tmp_path, monkeypatch, free):
    def run(sound, settings=WATCHED):
        callbacks = [Speaks(monkeypatch, sound)]
        return fine_tune(dataset, tmp_path, tiny_run, 4, settings, callbacks=callbacks)

    return run


@pytest.mark.parametrize("at", [1, 4], ids=["first step", "last step"])
def test_a_collapse_is_rolled_back_until_a_lower_rate_ends_it(train, tmp_path, at):
    progress = train(lambda p: DRONE if p.step >= at and p.recovery.rate_factor == 1 else SOUND)
    events = summary(tmp_path)["recoveries"]
    assert [(each["from_step"], each["to_step"]) for each in events] == [(at, at - 1)] * 2
    assert "drones on one note" in events[0]["reason"]
    assert (progress.step, progress.best_step) == (4, 4)


def test_a_collapse_that_lasts_ends_the_run_with_its_sound_checkpoints(train, tmp_path):
    message = r"At step 3, the voice whispers.*gave up after 4 rollbacks.*quality.watch=false"
    with pytest.raises(TrainingFailedError, match=message):
        train(lambda p: 0 * SOUND if p.step >= 3 else SOUND)
    assert summary(tmp_path)["status"] == "failed"
    assert max(path.name for path in tmp_path.glob("checkpoints/step-*")) <= "step-2"


def test_a_voice_that_never_was_sound_is_warned_of_once(train, caplog):
    assert train(lambda _: DRONE).recovery.rollbacks == []
    assert caplog.text.count("No earlier step is known to be sound") == 1


def test_an_error_in_one_look_does_not_end_the_watch(train, caplog):
    def sound(progress):
        if progress.step == 1:
            raise OSError("busy")
        return DRONE if progress.step == 2 and not progress.recovery.rollbacks else SOUND

    assert [each["to_step"] for each in train(sound).recovery.rollbacks] == [0]
    assert "could not be heard this time. busy" in caplog.text


@pytest.mark.parametrize("off", [{"quality.watch": False}, {"quality.share": 0}])
def test_it_can_be_turned_off(train, off):
    assert train(lambda p: DRONE if p.step else SOUND, WATCHED | off).recovery.rollbacks == []


@pytest.mark.usefixtures("free")
def test_a_run_from_scratch_is_not_watched(dataset, tmp_path, monkeypatch):
    callbacks = [Speaks(monkeypatch, lambda p: DRONE if p.step else SOUND)]
    settings = QUICK | JUDGED | WATCHED
    progress = tenuto.train(
        dataset, tmp_path, preset="tiny", steps=2, settings=settings, callbacks=callbacks
    )
    assert progress.recovery.rollbacks == []
