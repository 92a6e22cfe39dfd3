import pytest
import torch
from torch import nn

from tenuto.nn.cpu.integers import IntegerLinear, has_quick_integers

pytestmark = pytest.mark.skipif(not has_quick_integers(), reason="needs a CPU with AVX2")


@pytest.mark.parametrize("bias", [True, False])
def test_it_is_near_the_floats_and_no_row_depends_on_another(bias):
    torch.manual_seed(0)
    layer, hidden = nn.Linear(96, 40, bias), torch.randn(2, 5, 96)
    hidden[0, 0] *= 1000
    quick, exact = IntegerLinear(layer), layer(hidden).detach()
    assert ((quick(hidden) - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.02
    torch.testing.assert_close(quick(hidden[1:, :1]), quick(hidden)[1:, :1])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_products_do_not_overflow(sign):
    nn.init.constant_((layer := nn.Linear(256, 8, bias=False)).weight, sign)
    assert (
        IntegerLinear(layer)(torch.ones(3, 256)).tolist() == [[pytest.approx(256 * sign)] * 8] * 3
    )
