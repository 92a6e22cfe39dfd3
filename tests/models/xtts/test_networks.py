import pytest
import torch

from tenuto.models.xtts.networks.adapters import merged
from tenuto.models.xtts.networks.decoder import stretch
from tenuto.models.xtts.networks.dvae import Codebook
from tests.models.xtts.models import small_model
from tests.support import hum

TOKENS, CODES = torch.tensor([[41, 5, 6, 7, 8]]), torch.tensor([[3, 1, 4, 1, 5, 9]])


@pytest.fixture
def model():
    with torch.no_grad():
        yield small_model(layers=2).eval()


def latents(gpt, tokens=TOKENS, codes=CODES):
    prompt = torch.randn(1, 32, 32, generator=torch.Generator().manual_seed(0))
    return prompt, gpt(prompt, tokens, torch.tensor([tokens.shape[1]]), codes)[1][0]


def test_the_key_value_cache_gives_the_latents_of_one_whole_pass(model):
    prompt, whole = latents(model.gpt)
    first, cache = model.gpt.begin(prompt, TOKENS, 6)
    later = [model.gpt.advance(code, at, cache) for at, code in enumerate(CODES[0].tolist(), 1)]
    torch.testing.assert_close(torch.stack([first, *later]), whole)


def test_padding_does_not_reach_a_shorter_clip(model):
    gpt = model.gpt
    prompt, alone = latents(gpt, TOKENS[:, :3], CODES[:, :2])
    tokens, codes = TOKENS.repeat(2, 1), CODES.repeat(2, 1)
    tokens[0, 3:], codes[0, 2:] = gpt.stop_token, gpt.stop_code
    _, together = gpt(prompt.repeat(2, 1, 1), tokens, torch.tensor([3, 5]), codes)
    torch.testing.assert_close(together[0, :3], alone)


def test_adapters_begin_as_no_change_and_merge_into_plain_weights(model):
    gpt, plain = model.gpt, small_model(layers=2).eval().gpt
    gpt.add_adapters(2)
    assert torch.equal(latents(gpt)[1], latents(plain)[1])
    for weight in gpt.parameters():
        if weight.requires_grad:
            weight.normal_(std=0.2)
    assert not torch.allclose(latents(gpt)[1], latents(plain)[1], atol=0.01)
    plain.load_state_dict(merged(gpt.state_dict()))
    torch.testing.assert_close(latents(gpt)[1], latents(plain)[1])


@pytest.mark.parametrize(("samples", "codes"), [(10_239, 10), (10_240, 10), (10_241, 11)])
def test_a_clip_has_a_code_for_each_1024_samples(model, samples, codes):
    assert len(model.dvae.codes(torch.from_numpy(hum(1))[:samples])) == codes


def test_ten_latents_make_11008_samples(model):
    assert model.decoder(stretch(torch.zeros(1, 10, 32)), torch.zeros(1, 512, 1)).shape[1] == 11_008


@pytest.mark.parametrize("at_once", [8, 256])
def test_a_codebook_spreads_over_its_points_at_any_batch_size(at_once):
    torch.manual_seed(0)
    codebook, points = Codebook(128, 2), 10 + torch.rand(8192, 2)
    for batch in points.repeat(2, 1).split(at_once):
        codebook.learn(batch, codebook.nearest(batch), revive=True)
    codes = codebook.nearest(points)
    assert len(codes.unique()) > 120
    # 128 even cells of the unit square give 0.0013.
    assert (codebook.vectors[codes] - points).square().sum(1).mean() < 0.002
