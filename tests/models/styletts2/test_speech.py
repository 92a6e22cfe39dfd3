import numpy as np
import pytest
import soundfile

import tenuto
from tenuto.errors import InputError
from tests.support import hum

TEXT = "Good morning."


@pytest.fixture(scope="module")
def voice(style_run):
    return tenuto.load_voice(style_run)


@pytest.fixture
def clip(tmp_path):
    soundfile.write(tmp_path / "clip.flac", hum(2, 210, 16000), 16000)
    return tmp_path / "clip.flac"


def test_each_choice_changes_the_speech_and_the_seed_repeats_it(voice, clip):
    choices = [
        {},
        {"seed": 1},
        {"speaker": "Zoë B"},
        {"reference": clip},
        *({"settings": {name: 2}} for name in ("diffusion_steps", "embedding_scale", "speed")),
        *({"settings": {name: 0}} for name in ("alpha", "beta", "noise")),
    ]
    spoken = [voice.say(TEXT, **choice).samples.tobytes() for choice in choices]
    assert len(set(spoken)) == len(choices)
    assert voice.say(TEXT, speaker="Ana").samples.tobytes() == spoken[0]


def test_without_diffusion_or_noise_the_reference_alone_decides(voice, clip):
    fixed = {"alpha": 0, "beta": 0, "noise": 0}
    first, second = (voice.say(TEXT, reference=clip, seed=n, settings=fixed) for n in (1, 2))
    np.testing.assert_array_equal(first.samples, second.samples)


def test_a_long_text_streams_in_pieces_that_join_to_the_whole(voice):
    text, fast = "The kettle is on the stove, and the cups are on the shelf. " * 3, {"speed": 4}
    pieces = [piece.samples for piece in voice.stream(text, settings=fast)]
    assert len(pieces) == 3
    np.testing.assert_array_equal(np.concatenate(pieces), voice.say(text, settings=fast).samples)


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ({"speaker": "Bo"}, "no 'Bo'. Choose from: Ana, Zoë B"),
        ({"speaker": "Ana", "reference": "x.wav"}, "Give one of them"),
        ({"reference": "x.wav"}, "x.wav"),
        ({"settings": {"diffusion_steps": 1}}, "diffusion_steps"),
        ({"settings": {"temperature": 1}}, "temperature"),
    ],
)
def test_a_wrong_choice_is_named(voice, choice, complaint):
    with pytest.raises(InputError, match=complaint):
        voice.say(TEXT, **choice)


def test_a_text_without_words_is_refused(voice):
    with pytest.raises(InputError, match="nothing to speak"):
        voice.say(" ... ")


@pytest.mark.parametrize("samples", [hum(0.3), np.zeros(44100), np.pad(hum(0.3), 22050)])
def test_a_reference_needs_sound_enough_for_a_style(voice, tmp_path, samples):
    soundfile.write(tmp_path / "short.wav", samples, 22050)
    with pytest.raises(InputError, match=r"short\.wav"):
        voice.say(TEXT, reference=tmp_path / "short.wav")
