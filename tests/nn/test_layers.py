import pytest
import torch

from tenuto.nn.layers import Dropout


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize(
    "layout", [lambda x: x, lambda x: x.mT, lambda x: x[:, ::2], lambda x: x[:1].expand_as(x)]
)
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share, layout):
    torch.manual_seed(0)
    hidden = layout(torch.ones(3, 301, 333)).requires_grad_()
    output = Dropout(share)(hidden)
    dropped = (output == 0).float()
    assert dropped.mean().item() == pytest.approx(share, abs=0.004)
    assert output.mean().item() == pytest.approx(1, abs=0.01)
    for axis in range(3):
        together = (dropped * dropped.roll(1, axis)).mean().item()
        assert together == pytest.approx(share**2, abs=0.004)
    assert torch.equal(torch.autograd.grad(output.sum(), hidden)[0], output)


def test_dropout_follows_the_seed_and_is_off_outside_training():
    hidden, layer = torch.ones(99), Dropout(0.5)
    draws = [layer(hidden) for seed in (0, 0, 1) if torch.manual_seed(seed)]
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert torch.equal(layer.eval()(hidden), hidden)
