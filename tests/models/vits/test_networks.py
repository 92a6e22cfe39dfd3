import pytest
import torch

from tenuto.models.vits.networks import spline
from tenuto.models.vits.training import passes
from tenuto.nn.sequences import length_mask, random_starts, token_of_each_frame
from tests.models.vits.models import small_model


def spline_parameters(count, steepness):
    generator = torch.Generator().manual_seed(0)
    sizes = (spline.BINS, spline.BINS, spline.BINS - 1)
    return [steepness * torch.randn(1, count, size, generator=generator) for size in sizes]


def test_the_spline_inverts_and_reports_its_true_slope():
    values = torch.linspace(-6, 6, 500, dtype=torch.float64)[None].requires_grad_()
    parameters = [tensor.double() for tensor in spline_parameters(500, 1)]
    bent, log_slope = spline.spline(values, *parameters, undo=False)
    torch.testing.assert_close(log_slope, torch.autograd.grad(bent.sum(), values)[0].log())
    torch.testing.assert_close(spline.spline(bent, *parameters, undo=True), (values, -log_slope))


@pytest.mark.parametrize("undo", [False, True])
def test_the_spline_survives_its_bounds_and_passes_nan_on(undo):
    values = torch.tensor([[5.0, -5.0, 7.0, torch.nan]])
    bent, log_slope = spline.spline(values, *spline_parameters(4, 2), undo=undo)
    torch.testing.assert_close(bent, values, equal_nan=True, atol=1e-3, rtol=0)
    assert log_slope.isfinite().all()


def test_the_flow_inverts():
    model = small_model(speakers=("a", "b"))
    mask, speaker = (
        length_mask(torch.tensor([9, 5]), 9),
        model.speaker_vectors(torch.tensor([1, 0])),
    )
    latent = torch.randn(2, 32, 9) * mask
    flowed = model.flow(latent, mask, speaker)
    assert (flowed - latent).abs().max() > 0.1
    torch.testing.assert_close(model.flow.inverse(flowed, mask, speaker), latent)


@pytest.mark.parametrize("length", [1, 3, 11])
def test_padding_does_not_reach_the_text(length):
    model, tokens = small_model(), torch.randint(100, (1, 20))
    alone = model.text_encoder(tokens[:, :length], torch.ones(1, 1, length))
    padded = model.text_encoder(tokens, length_mask(torch.tensor([length]), 20))
    torch.testing.assert_close(padded.mean[:, :, :length], alone.mean)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_fragile_sums_stay_in_fp32_under_autocast(dtype):
    model, mask = small_model(), torch.ones(1, 1, 6)
    text = model.text_encoder(torch.randint(100, (1, 6)), mask)
    # exp(-2 log scale) is beyond fp16 here.
    narrow, flowed = text._replace(log_scale=text.log_scale - 6), torch.randn(1, 32, 30)

    def fragile():
        torch.manual_seed(0)
        durations = passes.align(flowed, narrow, torch.tensor([6]), torch.tensor([30])).durations()
        return durations, model.duration_posterior(
            model.durations, durations, text.hidden, mask, None
        )

    with torch.autocast("cpu", dtype):
        under_autocast = fragile()
        assert model.decoder(flowed).dtype == torch.float32
        assert model.text_encoder(torch.randint(100, (1, 6)), mask).log_scale.dtype == torch.float32
    torch.testing.assert_close(under_autocast, fragile(), rtol=0, atol=0)


def test_frames_follow_their_durations_and_crops_stay_inside():
    assert token_of_each_frame(torch.tensor([[2, 1, 3]]), 7).tolist() == [[0, 0, 1, 2, 2, 2, 2]]
    starts = random_starts(torch.tensor([10, 3]).repeat(500), 8)
    assert (set(starts[::2].tolist()), set(starts[1::2].tolist())) == ({0, 1, 2}, {0})
