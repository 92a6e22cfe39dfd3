import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tenuto.models.styletts2 import symbols
from tenuto.models.styletts2.architecture import FRAME_SAMPLES
from tenuto.models.styletts2.networks.diffusion import Guidance
from tenuto.models.styletts2.networks.layers import BiLstm
from tenuto.models.styletts2.networks.vocoders import Snake
from tenuto.models.styletts2.training.passes import Window
from tenuto.models.styletts2.training.soft_alignment import soft_alignment
from tests.models.styletts2.models import HIFIGAN, small_model


def test_snake_and_its_gradients_follow_the_formula():
    torch.manual_seed(0)
    snake, signal = Snake(3).double(), torch.randn(2, 3, 50, dtype=torch.float64)
    frequency = nn.init.uniform_(snake.frequency, 0.3, 2)
    inputs = [signal.requires_grad_(), frequency]
    outputs = [snake(signal), signal + (frequency * signal).sin().square() / frequency]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in outputs))


@settings(max_examples=25)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_the_lstm_equals_a_packed_one(lengths):
    torch.manual_seed(0)
    lstm, sequence = BiLstm(3, 4), torch.randn(len(lengths), max(lengths), 3)
    packed = pack_padded_sequence(sequence, lengths, batch_first=True, enforce_sorted=False)
    expected, _ = pad_packed_sequence(nn.LSTM.forward(lstm, packed)[0], batch_first=True)
    torch.testing.assert_close(lstm.read(sequence, torch.tensor(lengths)), expected)


@settings(max_examples=12)
@given(st.integers(65, 100))
def test_a_padded_clip_has_the_style_that_it_has_alone(frames):
    encoder = small_model().style_encoder
    mel = torch.randn(2, 80, 101)
    together = encoder(mel, torch.tensor([101, frames]))
    torch.testing.assert_close(together[1:], encoder(mel[1:, :, :frames]))


@torch.no_grad()
def test_padding_tokens_change_no_duration():
    model = small_model()
    tokens, style = torch.randint(1, 178, (2, 12)), torch.randn(2, 8)

    def logits(tokens, counts, style):
        text = model.bert_projection(model.bert(tokens, counts))
        return model.predictor.duration_logits(model.predictor.encode(text, style, counts), counts)

    alone = logits(tokens[1:, :7], torch.tensor([7]), style[1:])
    torch.testing.assert_close(logits(tokens, torch.tensor([12, 7]), style)[1:, :7], alone)


@settings(max_examples=25)
@given(st.integers(1, 6), st.integers(0, 12), st.integers(1, 9), st.floats(0.5, 3))
def test_the_soft_alignment_equals_its_definition(tokens, start, frames, sigma):
    torch.manual_seed(tokens)
    logits = torch.randn(1, 6, 8)
    durations = logits[0, :tokens].sigmoid().sum(1)
    centres = (durations.cumsum(0) - durations / 2).tolist()

    def score(token, frame):
        return sum(
            logit * math.exp(-((frame - k - centres[token] + 1) ** 2) / (2 * sigma**2))
            for k, logit in enumerate(logits[0, token, : frame + 1].tolist())
        )

    expected = torch.tensor([[score(n, start + t) for t in range(frames)] for n in range(tokens)])
    window = Window(torch.tensor([start]), frames)
    weights = soft_alignment(logits, torch.tensor([tokens]), window, sigma)[0]
    torch.testing.assert_close(weights[:tokens], expected.softmax(0), atol=1e-5, rtol=1e-4)
    assert not weights[tokens:].any()


@pytest.mark.parametrize("steps", [30, 100])
def test_the_sampler_draws_from_the_data_that_its_denoiser_knows(steps):
    """With a silent network, the denoiser is the ideal one for a normal distribution."""
    diffusion = small_model().diffusion
    diffusion.denoiser.forward = lambda style, *_: torch.zeros_like(style)
    drawn = diffusion.sample(Guidance(torch.zeros(400, 1, 32), None, torch.tensor(0.3)), steps)
    assert float(drawn.std()) == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("sizes", [{}, HIFIGAN], ids=["istftnet", "hifigan"])
def test_speech_lasts_as_long_as_its_durations(sizes):
    spoken = small_model(**sizes).speak([0, 50, 51, 0], lambda _: torch.randn(1, 16), speed=4)
    assert len(spoken.waveform) == spoken.durations.sum() * FRAME_SAMPLES
    assert spoken.waveform.isfinite().all()


def test_text_is_spelled_as_the_references_lists_are():
    written = symbols.transcribe("in being comparatively modern.", "en-us", {})
    assert written == "ɪn bˌiːɪŋ kəmpˈæɹətˌɪvli mˈɑːdɚn ."


@given(st.text("ab ,.!?ˈ", max_size=400), st.integers(14, 510))
def test_pieces_keep_every_sound_and_fit_the_model(text, most):
    text = " ".join(text.split())
    pieces = list(symbols.pieces(text, most))
    assert all(0 < len(piece) <= most for piece in pieces)
    assert [*filter(symbols.is_sound, "".join(pieces))] == [*filter(symbols.is_sound, text)]
