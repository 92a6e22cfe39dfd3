import logging

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import tenuto
from tenuto.errors import InputError
from tenuto.models.xtts.spec import Sampling
from tenuto.models.xtts.speech.generation import probabilities
from tenuto.models.xtts.voice import XttsVoice
from tests.models.xtts.models import small_model
from tests.support import hum


@pytest.fixture
def reference(dataset):
    return dataset / "wavs/c0.wav"


def voice_that_stops(bias, **sizes):
    model = small_model(("en", "de"), **sizes)
    model.gpt.code_head.bias.data[model.gpt.stop_code] = bias
    return XttsVoice(model)


def test_speech_follows_the_seed_the_reference_and_the_language(reference, dataset):
    voice, state = voice_that_stops(-99, code_positions=24), torch.get_rng_state()

    def say(**changes):
        return voice.say("Hello.", **{"reference": reference} | changes).samples

    assert np.array_equal(first := say(), say(language="en-GB"))
    for changes in ({"seed": 1}, {"reference": dataset / "wavs"}, {"language": "de"}):
        assert not np.array_equal(first, say(**changes))
    assert len(say(settings={"speed": 2})) == pytest.approx(len(first) / 2, rel=0.03)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("speed", [0.6, 1, 2])
def test_streamed_pieces_join_into_the_same_speech(reference, speed):
    voice = voice_that_stops(-99)
    asked = {"reference": reference, "settings": {"speed": speed, "stream_codes": 9, "retries": 0}}
    pieces = [piece.samples for piece in voice.stream("Hi.", **asked)]
    assert len(pieces) > 2
    np.testing.assert_allclose(np.concatenate(pieces), voice.say("Hi.", **asked).samples, atol=1e-5)


def test_a_stream_yields_before_its_codes_are_all_drawn(reference):
    voice, steps = voice_that_stops(-99), []
    voice.model.gpt.code_head.register_forward_hook(lambda *_: steps.append(1))
    next(voice.stream("Hello there.", reference=reference, settings={"stream_codes": 10}))
    assert len(steps) == 9
    assert torch.is_grad_enabled()


def test_the_guard_cuts_off_babble_after_a_short_text(reference, caplog):
    voice = voice_that_stops(-99, code_positions=80)
    guarded = voice.say("Hi.", reference=reference)
    assert len(guarded.samples) / guarded.sample_rate == pytest.approx(1.2 + 3 * 0.14, abs=0.05)
    assert guarded.samples[-1] == 0
    assert "did not stop: 'hi.'. Try another seed, or raise seconds_per_character" in caplog.text
    free = voice.say("Hi.", reference=reference, settings={"seconds_per_character": None})
    assert len(free.samples) > 2 * len(guarded.samples)


def test_a_piece_that_does_not_stop_is_drawn_again(reference, caplog):
    voice = voice_that_stops(-99)

    def stop_in_the_second_attempt(_, __, logits):
        steps.append(1)
        logits[-1] = 99 if len(steps) == 35 + 5 else -99

    steps = []
    voice.model.gpt.code_head.register_forward_hook(stop_in_the_second_attempt)
    with caplog.at_level(logging.WARNING):
        assert len(voice.say("Hi.", reference=reference).samples) == 21 * 256
    assert not caplog.text


def test_sentences_are_spoken_apart_with_a_pause(reference):
    voice = voice_that_stops(99)
    text = "This is the first of the two sentences. And this is the second of them."
    assert [bool(p.samples.any()) for p in voice.stream(text, reference=reference)] == [1, 0, 1]
    whole = voice.stream(text, reference=reference, settings={"split_sentences": False})
    assert len(list(whole)) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [8, 4, 2, 1]),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 0.5}, [64, 16, 4, 1]),
        ({"top_k": 3}, [8, 4, 2, 0]),
        ({"top_p": 0.6}, [8, 4, 0, 0]),
        ({"repetition_penalty": 3}, [2, 4, 2, 1]),
    ],
)
def test_each_sampling_option(options, expected):
    plain = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}
    logits, seen = torch.tensor([8.0, 4, 2, 1]).log(), torch.tensor([True, False, False, False])
    chances = probabilities(logits, seen, Sampling(**plain | options))
    torch.testing.assert_close(chances, torch.tensor(expected) / sum(expected))


@given(
    st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=9),
    st.floats(0, 10),
    st.integers(0, 12),
    st.floats(1e-9, 1),
)
def test_any_options_give_chances_that_add_up(logits, temperature, top_k, top_p):
    sampling = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
    chances = probabilities(torch.tensor(logits), torch.arange(len(logits)) % 2 == 0, sampling)
    assert chances.min() >= 0
    assert float(chances.sum()) == pytest.approx(1, abs=1e-5)


def test_a_run_speaks_as_its_own_speaker_without_a_reference(base_run, tmp_path):
    speech = tenuto.say(base_run, "Good morning.", tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").samplerate == speech.sample_rate == 24000
    assert tenuto.load_voice(base_run).speakers == ("default",)


def test_a_lexicon_respells_words(reference, tmp_path):
    (lexicon := tmp_path / "words.txt").write_text("SQL|sequel\n")
    voice = voice_that_stops(99)
    respelled = voice.say("SQL", reference=reference, settings={"lexicon": lexicon}).samples
    assert np.array_equal(respelled, voice.say("sequel", reference=reference).samples)
    assert not np.array_equal(respelled, voice.say("SQL", reference=reference).samples)


def test_wrong_requests_name_their_fix(reference, tmp_path):
    voice = voice_that_stops(99)
    soundfile.write(tmp_path / "short.wav", hum(0.2), 22050)
    (tmp_path / "text.wav").write_text("no audio")
    (tmp_path / "empty").mkdir()
    for asked, message in [
        ({}, "needs someone to sound like. Give --reference"),
        ({"speaker": "Ana"}, "has no 'Ana'"),
        ({"speaker": "Ana", "reference": reference}, "not both"),
        ({"reference": tmp_path / "short.wav"}, "short.wav: 0.20 s is too short"),
        ({"reference": tmp_path / "text.wav"}, "text.wav"),
        ({"reference": tmp_path / "gone.wav"}, "gone.wav: no such file"),
        ({"reference": tmp_path / "empty"}, "holds 0 recordings"),
        ({"reference": reference, "settings": {"top_p": 2}}, "top_p"),
        ({"reference": reference, "settings": {"temprature": 1}}, "temprature"),
    ]:
        with pytest.raises(InputError, match=message):
            voice.say("Hello.", **asked)
