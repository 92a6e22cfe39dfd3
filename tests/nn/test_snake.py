"""The fused norm and Snake, against the formula in float64."""

import pytest
import torch
import torch.nn.functional as F

from tenuto.nn.cpu.snake import normed_snake
from tests.support import relative_error

# Compiling the loops takes a while.
pytestmark = pytest.mark.full


def formula(signal, scale, shift, frequency):
    styled = F.instance_norm(signal) * scale[..., None] + shift[..., None]
    return styled + (frequency[:, None] * styled).sin().square() / frequency[:, None]


@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float32, 2e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("shape", [(1, 64, 2), (3, 70, 777), (1, 128, 512)])
def test_values_and_gradients_follow_the_formula(dtype, allowed, shape):
    torch.manual_seed(0)
    signal = (torch.randn(shape) + 20 * torch.randn(shape[1], 1)).to(dtype)
    given = [signal, *torch.randn(2, *shape[:2]), 3 * torch.rand(shape[1]) + 0.05]
    ours, exact = (
        [kind(t).requires_grad_() for t in given] for kind in (torch.clone, torch.Tensor.double)
    )
    output, expected, above = normed_snake(*ours), formula(*exact), torch.randn(shape).to(dtype)
    output.backward(above)
    expected.backward(above.double())
    assert output.dtype == dtype
    assert relative_error(output.double(), expected.detach()) < allowed
    # Two samples are always one deviation from their mean, so the signal then has no gradient.
    for own, other in list(zip(ours, exact, strict=True))[shape[2] == 2 :]:
        assert relative_error(own.grad.double(), other.grad) < allowed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_spoils_its_channel_alone(dtype, fault):
    signal, ones = torch.randn(1, 64, 300).to(dtype), torch.ones(1, 64)
    signal[0, 5, 280] = fault
    spoiled = ~normed_snake(signal, ones, ones, ones[0]).isfinite()
    assert spoiled[0].any(1).nonzero().flatten().tolist() == [5]
