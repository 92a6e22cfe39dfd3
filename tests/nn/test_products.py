import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from tenuto.nn.cpu import products
from tenuto.nn.cpu.products import Linear, linear
from tests.support import relative_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(products, "_IS_ONEDNN_FASTER", True)
    torch.manual_seed(0)


def with_gradients(function, *inputs):
    output = function(*inputs)
    return [output.detach(), *torch.autograd.grad(output.square().sum(), inputs)]


def onednn_calls(work):
    with profile() as recorded:
        work()
    return sum(event.name == "mkldnn::_linear_pointwise" for event in recorded.events())


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.mT.contiguous().mT])
def test_outputs_and_gradients_equal_torchs(has_bias, layout):
    hidden, weight = layout(torch.randn(3, 17, 130)), layout(torch.randn(150, 130))
    inputs = [each.requires_grad_() for each in (hidden, weight, *[torch.randn(150)] * has_bias)]
    assert onednn_calls(lambda: with_gradients(linear, *inputs)) == 3
    results = with_gradients(linear, *inputs), with_gradients(F.linear, *inputs)
    assert max(map(relative_error, *results)) < 1e-6


def test_a_backward_pass_finds_only_the_gradients_that_it_is_asked_for():
    layer, hidden = Linear(128, 128), torch.randn(20, 128, requires_grad=True)
    assert onednn_calls(lambda: layer(hidden).sum().backward(inputs=[hidden])) == 2
    assert layer.weight.grad is None
    assert onednn_calls(lambda: layer.requires_grad_(False)(hidden).sum().backward()) == 2


def test_a_weight_changed_before_the_backward_pass_is_an_error_as_in_torch():
    layer, hidden = Linear(128, 128), torch.randn(20, 128, requires_grad=True)
    output = layer(hidden)
    with torch.no_grad():
        layer.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_autocast_still_chooses_the_precision():
    with torch.autocast("cpu", torch.bfloat16):
        assert Linear(128, 128)(torch.randn(20, 128)).dtype == torch.bfloat16
