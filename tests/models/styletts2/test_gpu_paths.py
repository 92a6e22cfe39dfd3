"""What pads, fuses and batches for a GPU gives the losses and gradients of the plain way."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tenuto.models.styletts2.networks import preparing
from tenuto.models.styletts2.networks.diffusion import Guidance
from tenuto.models.styletts2.networks.shapes import rounded_crop
from tenuto.models.styletts2.networks.style_encoder import SpectralConv
from tenuto.models.styletts2.training import adversary, losses, passes
from tenuto.nn.layers import normed_conv
from tenuto.nn.recomputing import recompute_activations
from tests.models.styletts2.models import HIFIGAN, small_model
from tests.peers.noise import in_float64


def as_on_a_gpu():
    return patch.object(torch.Tensor, "is_cpu", False)


def with_gradients(outputs, inputs):
    generator = torch.Generator().manual_seed(0)
    total = sum((each * torch.randn(each.shape, generator=generator)).sum() for each in outputs)
    return outputs, torch.autograd.grad(total, inputs, materialize_grads=True)


def speller_by_definition(speller, heard, tokens, bias):
    state = memory = context = torch.zeros_like(heard[:, 0])
    attentions, summaries = [torch.zeros_like(heard[..., 0])], []
    for symbol, own_bias in zip(speller.symbols(tokens).unbind(1), bias.unbind(1), strict=True):
        state, memory = speller.cell(torch.cat([symbol, context], dim=1), (state, memory))
        places = speller.location_filters(torch.stack([attentions[-1], sum(attentions)], dim=1))
        match = speller.key(heard) + speller.query(state)[:, None] + speller.location(places.mT)
        attentions.append((speller.score(match.tanh())[..., 0] + own_bias).softmax(dim=1))
        context = (attentions[-1][..., None] * heard).sum(dim=1)
        summaries.append(torch.cat([state, context], dim=1))
    merged = speller.merge(torch.stack(summaries, dim=1)).tanh()
    return torch.stack(attentions[1:], dim=1), speller.output(merged)


@pytest.mark.parametrize(("batch", "frames"), [(1, 9), (3, 70)])
def test_the_aligners_loop_and_its_gradients_follow_the_definition(batch, frames):
    speller = small_model().aligner.speller.double()
    heard = torch.randn(batch, frames, 16, dtype=torch.float64, requires_grad=True)
    tokens, bias = torch.randint(178, (batch, 6)), torch.randn(batch, 6, frames).double()
    bias[0, :, -3:] = -torch.inf
    inputs = [heard, *speller.parameters()]
    expected = with_gradients(speller_by_definition(speller, heard, tokens, bias), inputs)
    torch.testing.assert_close(with_gradients(speller(heard, tokens, bias), inputs), expected)
    with torch.no_grad():
        torch.testing.assert_close(speller(heard, tokens, bias), expected[0])


def every_network(model):
    torch.manual_seed(1)
    tokens, counts = torch.randint(1, 178, (2, 11)), torch.tensor([11, 7])
    frames, waveform = torch.tensor([37, 34]), F.pad(torch.randn(2, 28 * 600), (0, 9 * 600))
    mel = passes.mel_of(model, waveform, frames)
    attention, logits = model.aligner(mel, frames, tokens, counts)
    read, style = model.bert(tokens, counts), model.style_of(mel, 2 * frames)
    acoustic, prosodic = style.chunk(2, dim=1)
    encoded = model.predictor.encode(model.bert_projection(read), prosodic, counts)
    window = attention[..., :5]
    curves = model.predictor.curves(encoded.mT @ window, prosodic, any_length=True)
    speech = model.decoder(model.text_encoder(tokens, counts) @ window, *curves, acoustic)
    guidance = Guidance(read, style, model.diffusion.sigma_data, text_dropout=0.5)
    diffused = model.diffusion.sample(guidance, 3), model.diffusion.loss(style, guidance, -3, 1)
    fooling = adversary.adversarial_loss(model, waveform[:, :3000], speech)
    target = SimpleNamespace(style_mel=mel[..., 2:68])
    both = passes.prosodic_styles(model, SimpleNamespace(frame_counts=frames), mel, target)
    return [mel, attention, logits, *curves, speech, *diffused, fooling, *both]


@pytest.mark.parametrize("recomputes", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_gpus_way_through_the_networks_changes_no_value_and_no_gradient(recomputes):
    model = small_model(multispeaker=True, **HIFIGAN).double()
    weights, found = [w for w in model.parameters() if w.requires_grad], []
    if recomputes:
        recompute_activations(model.costly_layers())
    torch.set_default_dtype(torch.float64)
    try:
        for way in (nullcontext(), as_on_a_gpu()):
            with in_float64(), way:
                found.append(with_gradients(every_network(model), weights))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*found, rtol=1e-6, atol=1e-6)


def test_weights_that_are_cast_together_are_those_of_autocast_and_do_not_outlast_the_block():
    network = torch.nn.Sequential(normed_conv(4, 4, 3), torch.nn.Linear(9, 2))
    network[1].bias.requires_grad_(False)
    signal, weights = torch.randn(2, 4, 9), [w for w in network.parameters() if w.requires_grad]
    in_bf16 = patch.object(preparing, "product_type", lambda _: torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        expected = network(signal)
        with as_on_a_gpu(), in_bf16, preparing.weights_ready(signal, network):
            assert [layer.weight.dtype for layer in network] == [torch.bfloat16] * 2
            assert not network[1].bias.requires_grad
            found = network(signal)
    assert [layer.weight.dtype for layer in network] == [torch.float32] * 2
    pair = (with_gradients([each], weights) for each in (found, expected))
    torch.testing.assert_close(*pair, rtol=0, atol=0)


def test_the_spectral_norm_and_its_gradient_follow_the_definition():
    conv, image = SpectralConv(2, 3, 3).start_tracking().eval(), torch.randn(1, 2, 5, 5)
    weight = conv.weight / (conv.left @ conv.weight.flatten(1) @ conv.right)
    outputs = conv(image), F.conv2d(image, weight, conv.bias)
    pair = (with_gradients([each], [conv.weight]) for each in outputs)
    torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)


def test_the_relativistic_loss_is_the_sum_of_each_discriminators_own():
    torch.manual_seed(0)
    scores = [(0.1 * torch.randn(2, size)).requires_grad_() for size in (5, 12, 5, 12)]
    expected = 0
    for ours, theirs in zip(scores[:2], scores[2:], strict=True):
        lead = ours - theirs
        expected += (lead.median() - lead)[lead < lead.median()].square().mean().clamp(max=0.04)
    found = losses._relativistic([[each] for each in scores[:2]], [[each] for each in scores[2:]])
    torch.testing.assert_close(*(with_gradients([each], scores) for each in (found, expected)))


@given(st.integers(4, 100), st.integers(0, 300))
def test_crops_have_few_lengths_and_lose_little(least, spare):
    lengths = range(least, least + spare + 1)
    crops = [rounded_crop(length, least, lengths[-1]) for length in lengths]
    assert all(max(least, 0.8 * n - 7) <= crop <= n for n, crop in zip(lengths, crops, strict=True))
    assert crops[-1] == lengths[-1]
    assert len(set(crops)) <= 20
