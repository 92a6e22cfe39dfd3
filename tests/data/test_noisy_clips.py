import logging

import numpy as np
import pytest
import soundfile

import tenuto
from benchmarks.noisy import with_noise
from tenuto.audio.files import read_audio
from tenuto.audio.noise import NOISY, noise_level
from tenuto.audio.spectrogram import AudioFormat
from tenuto.data.cache import cached_audio
from tenuto.data.corpus import load_corpus
from tenuto.data.settings import DataSettings
from tenuto.models.settings import RunSettings
from tenuto.models.vits.training.rules import VitsRules
from tenuto.text.front_end import FrontEnd
from tenuto.workflows.base_choice import _some_clips
from tenuto.workflows.evaluation import _read_recordings
from tests.support import contents


@pytest.fixture(scope="module")
def kitchen(ljspeech, tmp_path_factory):
    """A noisy clip and a clean one."""
    folder = tmp_path_factory.mktemp("kitchen")
    first, second = (read_audio(ljspeech / f"wavs/LJ001-000{n}.wav", 22050, 30) for n in (2, 8))
    noisy = with_noise(first, 22050, 15, np.random.default_rng(0))
    soundfile.write(folder / "noisy.wav", noisy, 22050)
    soundfile.write(folder / "clean.wav", second, 22050)
    rows = "noisy|in being comparatively modern.\nclean|has never been surpassed.\n"
    (folder / "metadata.csv").write_text(rows, encoding="utf-8")
    return folder


def load(folder, **settings):
    rules = VitsRules(FrontEnd.default("en-us"), AudioFormat())
    return load_corpus(folder, DataSettings(**settings), rules).clips


def test_training_gets_a_cleaned_copy_of_the_noisy_clip_alone(kitchen, caplog, monkeypatch):
    files = contents(kitchen)
    with caplog.at_level(logging.WARNING):
        (noisy, clean), (as_recorded, same) = load(kitchen), load(kitchen, denoise=False)
    assert caplog.text.count("1 of 2 clips are noisy: the noise is about 1") == 2
    assert "will learn the noise" in caplog.text
    assert contents(kitchen) == files

    assert noise_level(noisy.audio.read(), 22050) > NOISY
    assert noise_level(cached_audio(noisy.audio.source, 24000, 30).read(), 24000) > NOISY
    assert (noisy.sound, noisy.frames) == (as_recorded.sound, as_recorded.frames)
    assert clean.audio == same.audio
    assert [clip.was_noisy for clip in (noisy, as_recorded, clean)] == [True, True, False]
    for clip in (as_recorded, clean):
        assert np.array_equal(clip.audio.read(), read_audio(clip.audio.source, 22050, 30))
    monkeypatch.delattr("tenuto.data.cache.cleaned")
    assert load(kitchen)[0].audio == noisy.audio


@pytest.mark.parametrize("denoise", [True, False])
def test_the_choice_of_a_base_and_the_judge_hear_what_training_does(kitchen, denoise):
    settings = DataSettings(denoise=denoise)
    heard = [(each, 16000) for each in _some_clips(kitchen, RunSettings(data=settings))[1]]
    recordings = _read_recordings(kitchen, settings, "en", None)
    heard += [(each.samples, each.sample_rate) for each in recordings]
    assert sum(noise_level(*each) < NOISY for each in heard) == (0 if denoise else 2)


def test_check_names_the_noisy_clip(kitchen):
    (problem,) = (each for each in tenuto.check(kitchen).problems if each.kind == "noisy")
    assert (problem.line, problem.severity) == (1, "warning")
    assert "`train` cleans a copy" in problem.message
